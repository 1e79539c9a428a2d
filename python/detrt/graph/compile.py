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
from detrt.graph.passes.rewrites.rules import rewrite_graph
from detrt.graph.passes.sequences import replace_sequences
from detrt.options import Precision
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


def optimization_passes(slim: bool, precision: Precision | None, feeds: Iterable[Arrays]) -> list[Pass]:
    """List the passes that follow `ATTENTION_PASSES`. With no precision, the types stay as they are.

    FP16 is tried on the `feeds`, to find the tensors that would overflow.
    """
    passes: list[Pass] = [replace_sequences, rewrite_graph] if slim else [replace_sequences]
    if precision:
        passes.append(partial(choose_types, precision=precision, feeds=feeds))
    return passes


def run_passes(network: Network, passes: Iterable[Pass], progress: Progress = silent) -> Network:
    """Edit the network with each pass in turn, and return it."""
    for run in passes:
        run(network, progress)
    return network
