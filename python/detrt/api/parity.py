"""`detrt parity`."""

import os
from dataclasses import replace
from pathlib import Path

from detrt.api.describing import overridden
from detrt.api.models import Model, is_onnx, open_original
from detrt.engine import loading, manifest
from detrt.errors import InputError
from detrt.files import staged
from detrt.graph import onnx_file
from detrt.graph.inputs import batch_range, fix_sizes, model_inputs
from detrt.options import CheckOptions, ParityOptions, validated
from detrt.parity import reference
from detrt.parity.candidate import MAX_CPU_BATCH, Candidate, graph_candidate
from detrt.parity.check import check
from detrt.parity.results import Check
from detrt.progress import Progress, silent
from detrt.shapes import BatchRange


def check_parity(
    original: Model,
    candidate: str | os.PathLike[str],
    options: ParityOptions | None = None,
    progress: Progress = silent,
) -> Check:
    """Compare an ONNX file or an engine with a model, or with reference data that `build` saved."""
    options, path = validated(options or ParityOptions()), Path(candidate)
    if options.save and options.save.suffix != ".npz":
        raise InputError(f"{options.save}: the name of reference data must end in .npz")
    subject = _open_graph(path, options) if is_onnx(path) else _open_engine(path, options, progress)
    if Path(original).suffix == ".npz":
        expected, source = saved_reference(Path(original), options.check), None
    else:
        image = next((given.at_batch(1) for given in subject.inputs.values() if given.is_image), ())
        source = open_original(
            original, options.model, options.shapes if is_onnx(original) else {"images": image}, progress
        )
        expected = source.record(options.check, progress)
    if options.save:
        with staged([options.save], [path, *(source.files if source else [Path(original)])]) as folder:
            reference.save(expected, folder / options.save.name)
    expected = replace(expected, description=overridden(expected.description, options.model))
    progress(f"Running the {subject.kind} in {subject.where}")
    return check(expected, subject, source.to_onnx if source else None)


def saved_reference(path: Path, options: CheckOptions) -> reference.Reference:
    if options != CheckOptions():
        raise InputError(f"{path} holds its own inputs, so --images and --samples cannot be used with it")
    return reference.load(path)


def _open_graph(path: Path, options: ParityOptions) -> Candidate:
    model = onnx_file.load(path)
    fix_sizes(model, options.shapes)
    inputs = model_inputs(model)
    if options.shapes or not any(given.free_batch for given in inputs.values()):
        return graph_candidate(model, batch_range(inputs, {}, options.shapes, {}))
    return graph_candidate(model, BatchRange(1, 1, MAX_CPU_BATCH))


def _open_engine(path: Path, options: ParityOptions, progress: Progress) -> Candidate:
    stored = manifest.load(path)
    engine = loading.prepare(path, stored, options.engine, progress)
    return engine.as_candidate(stored.inputs, stored.batch, stored.precision)
