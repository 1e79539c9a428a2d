"""The list of passes. `build`, `swap`, `compare` and `inspect` differ only in which of them they run."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from detrt.graph import onnx_file
from detrt.graph.network import Network
from detrt.graph.passes.attention.swap import swap_attention
from detrt.graph.passes.foreign.translation import translate_foreign_nodes
from detrt.graph.passes.precision import choose_types
from detrt.graph.passes.preparation import narrow_sampling_grids, refuse_onnx_runtime_operators
from detrt.graph.passes.quantize.quantization import Budget, quantize
from detrt.graph.passes.rewrites.rules import rewrite_graph
from detrt.graph.passes.sequences import replace_sequences
from detrt.options import Numerics, Precision, float_precision
from detrt.progress import Progress, silent
from detrt.tensors import Arrays

Pass = Callable[[Network, Progress], None]
"""A pass edits a network, and reports its progress. Finding nothing to do is no error."""

ATTENTION_PASSES: tuple[Pass, ...] = (refuse_onnx_runtime_operators, swap_attention)


class OnnxFile(NamedTuple):
    network: Network
    files: list[Path]
    """The ONNX file is first, and those of its external weights follow."""


def read_network(path: Path) -> OnnxFile:
    """Read an ONNX file into a network that ONNX Runtime can run once `fix_sizes` has been called."""
    model, files = onnx_file.read(path)
    network = Network.from_onnx(model)
    translate_foreign_nodes(network)
    narrow_sampling_grids(network)
    return OnnxFile(network, files)


def write_network(network: Network, path: Path) -> None:
    onnx_file.save(network.to_onnx(), path)


def optimization_passes(
    slim: bool, precision: Numerics | None, feeds: Iterable[Arrays], budget: Budget | None = None
) -> list[Pass]:
    """List the passes that follow `ATTENTION_PASSES`. With no precision, the types stay as they are.

    FP16 is tried on the `feeds`, to find the tensors that would overflow. INT8 takes a `budget`, unless the graph is
    quantized already.
    """
    passes: list[Pass] = [replace_sequences, rewrite_graph] if slim else [replace_sequences]
    if budget:
        passes.append(partial(quantize, budget=budget, overflow_feeds=feeds))
    elif precision:
        passes.append(partial(_choose_types, precision=float_precision(precision), feeds=feeds))
    return passes


def _choose_types(network: Network, progress: Progress, precision: Precision, feeds: Iterable[Arrays]) -> None:
    """A graph that detrt quantized keeps the types with which its loss was judged, unless others are asked for."""
    if not (network.report.quantization and network.float_precision == precision):
        choose_types(network, progress, precision, feeds)


def run_passes(network: Network, passes: Iterable[Pass], progress: Progress = silent) -> Network:
    """Edit the network with each pass in turn, and return it."""
    for run in passes:
        run(network, progress)
    return network
