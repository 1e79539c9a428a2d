"""Opening an ONNX file or an engine to check it. An engine needs no onnx, so that is imported where it is used."""

from pathlib import Path
from typing import NamedTuple

from detrt.conventions import Conventions
from detrt.engine import loading, manifest
from detrt.engine.runner import engine_candidate
from detrt.input_shapes import batch_range
from detrt.options import EngineOptions, ParityOptions
from detrt.parity.candidate import Candidate
from detrt.parity.plan import EVERY_SIZE_UP_TO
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
    if stored := network.conventions:  # A graph acts on no default, so the user may still say otherwise.
        stored = stored.with_origin(
            "unknown", [s for s, origin in stored.origins.items() if origin == "family default"]
        )
    return OpenCandidate(graph_candidate(network, batch, was_slimmed=bool(network.report.counts)), stored)


def _open_engine(path: Path, options: EngineOptions, progress: Progress) -> OpenCandidate:
    stored = manifest.load(path)
    engine, signature = loading.prepare(path, stored, options, progress), stored.description.signature
    has_fp16 = stored.float_precision == "fp16"
    candidate = engine_candidate(engine, stored.inputs, stored.batch, stored.accuracy, signature, has_fp16=has_fp16)
    return OpenCandidate(candidate, stored.description)
