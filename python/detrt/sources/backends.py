"""Opening a MODEL or an ENGINE for detection, in TensorRT, ONNX Runtime or PyTorch."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from detrt.conventions import Conventions
from detrt.detection.pipeline import Backend
from detrt.engine import loading, manifest
from detrt.errors import InputError
from detrt.options import ModelOptions, RunOptions
from detrt.progress import Progress
from detrt.shapes import BatchRange
from detrt.sources.conventions import with_options
from detrt.sources.names import Model, is_onnx
from detrt.tensors import Arrays


class OpenModel(NamedTuple):
    backend: Backend
    conventions: Conventions
    assumed: list[str]


def open_backend(model: Model, options: RunOptions, progress: Progress) -> OpenModel:
    if loading.is_engine(Path(model)):
        return _open_engine(Path(model), options, progress)
    # These import onnx, which running an engine must not need.
    from detrt.parity.graph_runner import GraphRunner
    from detrt.sources.original import open_original

    original = open_original(model, options.model, {}, progress)
    fixed = next(iter(original.inputs.values())).shape[0]
    if fixed and options.batch not in (None, fixed):
        raise InputError(f"{model} takes a batch of {fixed}, not {options.batch}: export it with a free batch")
    size = fixed or options.batch or 1

    def allocate(batch: int) -> Arrays:
        return {name: spec.empty(batch) for name, spec in original.inputs.items()}

    runner, resources = GraphRunner(original.network()) if is_onnx(model) else original.runner, ExitStack()
    batch = BatchRange(fixed or 1, size, size)
    backend = Backend(runner.name, original.inputs, batch, allocate, runner.load(resources), resources.close)
    return OpenModel(backend, original.conventions, original.assumed)


def _open_engine(path: Path, options: RunOptions, progress: Progress) -> OpenModel:
    if replace(options.model, class_names=None) != ModelOptions():
        raise InputError(f"{path} has its settings built in: of a model's options, it takes --class-names alone")
    stored = manifest.load(path)
    batch = replace(stored.batch, opt=options.batch or stored.batch.opt)
    loading.check_batch(path, stored, batch.opt)
    engine = loading.prepare(path, stored, options.engine, progress)
    progress(f"Loading {path}")
    session = engine.open(batch.opt)
    session.graphs = options.cuda_graphs
    backend = Backend(str(engine.runtime), stored.inputs, batch, session.allocate, session.run, session.close)
    return OpenModel(backend, with_options(stored.description, options.model), stored.source.assumed)
