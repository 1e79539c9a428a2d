"""Opening an ONNX file or an engine to check it. An engine needs no onnx, so that is imported where it is used."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from detrt.conventions import PIXEL_SETTINGS, Conventions
from detrt.detection.feeding import UPSTREAM_SIZES
from detrt.engine import loading, manifest
from detrt.engine.runner import engine_candidate
from detrt.errors import InputError
from detrt.input_shapes import batch_range
from detrt.options import EngineOptions, ModelOptions, ParityOptions
from detrt.parity.candidate import Candidate
from detrt.parity.plan import EVERY_SIZE_UP_TO
from detrt.parity.reference import Reference
from detrt.progress import Progress
from detrt.shapes import BatchRange, Shapes
from detrt.sources.names import is_onnx
from detrt.tensors import is_large

_LARGE_INPUTS_BATCH = 4


class OpenCandidate(NamedTuple):
    candidate: Candidate
    conventions: Conventions | None
    """These are the conventions that it stores."""


def open_candidate(path: Path, options: ParityOptions, progress: Progress) -> OpenCandidate:
    return _open_graph(path, options.shapes) if is_onnx(path) else _open_engine(path, options.engine, progress)


def read_on_its_own_terms(
    opened: OpenCandidate, path: Path, reference: Reference, options: ParityOptions
) -> OpenCandidate:
    """Give a candidate whose inputs or outputs are not the original's its own conventions.

    One that has the same is read as the original is, so that a fault in it cannot pass for a convention.
    """
    candidate, stored = opened
    if candidate.graph is None:
        return opened._replace(candidate=replace(candidate, size_order=stored.preprocessing.sizes if stored else None))
    network = candidate.graph.network
    names = {*network.inputs, *network.declared_outputs}
    if names == {*reference.samples.batched, *reference.samples.shared, *reference.outputs[0]}:
        return opened
    if stored is None and not options.model.describes_outputs:
        from detrt.sources.onnx_model import prepare_network

        # Upstream's name promises upstream's order, so another order under it is a fault unless the user names it.
        order = reference.conventions.preprocessing.sizes if UPSTREAM_SIZES in network.inputs else None
        with suppress(InputError):  # The check itself says what is wrong with outputs that cannot be read.
            prepare_network(
                measured := network.copy(), path, ModelOptions(size_order=options.model.size_order or order), {}
            )
            stored = _without_defaults(measured.conventions)
    if stored is None or stored.is_unknown("signature"):
        return opened
    return OpenCandidate(replace(candidate, signature=stored.signature, size_order=stored.preprocessing.sizes), stored)


def _without_defaults(stored: Conventions | None) -> Conventions | None:
    """A graph acts on no default about its pixels, so the user may still say otherwise, unless it takes frames."""
    if stored and stored.in_graph:
        return stored
    defaults = [name for name in PIXEL_SETTINGS if stored and stored.origins.get(name) == "family default"]
    return stored and stored.with_origin("unknown", defaults)


def _open_graph(path: Path, shapes: Shapes) -> OpenCandidate:
    """Without `shapes`, a dynamic batch is checked at every size up to 8, or up to 4 if the inputs are large."""
    from detrt.graph.compile import read_network
    from detrt.graph.passes.preparation import fix_sizes
    from detrt.parity.graph_candidate import graph_candidate

    network = read_network(path).network
    fix_sizes(network, shapes)
    batch = batch_range(network.inputs, {}, shapes, {})
    if not shapes and any(spec.free_batch for spec in network.inputs.values()):
        batch = BatchRange(1, 1, _LARGE_INPUTS_BATCH if is_large(network.inputs) else EVERY_SIZE_UP_TO)
    stored = _without_defaults(network.conventions)
    return OpenCandidate(graph_candidate(network, batch, was_slimmed=bool(network.report.counts)), stored)


def _open_engine(path: Path, options: EngineOptions, progress: Progress) -> OpenCandidate:
    stored = manifest.load(path)
    engine, conventions = loading.prepare(path, stored, options, progress), stored.description
    has_fp16 = stored.float_precision == "fp16"
    candidate = engine_candidate(engine, stored.inputs, stored.batch, stored.accuracy, conventions, has_fp16=has_fp16)
    return OpenCandidate(candidate, stored.description)
