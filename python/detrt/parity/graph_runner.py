"""Running a network on the CPU: as a GPU would round it, exactly, or with dithered weights."""

import os
from contextlib import ExitStack
from typing import Literal

import numpy as np
import onnx_graphsurgeon as gs

from detrt.graph.analysis.cpu import Function, cpu_function, onnx_runtime, thread_limit
from detrt.graph.analysis.dataflow import trace_back
from detrt.graph.conversion import export_graph
from detrt.graph.float_types import convert_to_fp32
from detrt.graph.network import Network
from detrt.graph.nodes import CONVOLUTION_OPS, LAYOUT_OPS, MATMUL_OPS, QUANTIZE_OPS, is_constant, with_subgraphs
from detrt.parity.runner import DITHER, Runner

Arithmetic = Literal["rounded", "exact", "dithered"]
"""All three compute in FP32. The first rounds each FP16 result, as a GPU does, and the last disturbs the weights."""

_MOST_AT_ONCE = 4
"""Each run takes memory of its own, and can use several cores."""
_SMALLEST_WEIGHT = 16
"""A matrix up to this size is arithmetic, such as turning centres into corners, and no trained weight."""


class GraphRunner(Runner):
    """A Polygraphy runner for a network, which it never changes."""

    def __init__(self, network: Network, arithmetic: Arithmetic = "rounded") -> None:
        name = f"ONNX Runtime {onnx_runtime().__version__}" + (", dithered" if arithmetic == "dithered" else "")
        if arithmetic == "rounded":
            name = "ONNX Runtime on the CPU" + (", rounding to FP16" if network.float_precision == "fp16" else "")
        elif (translations := network.report.translations) and not network.compiled:
            name += f" with standard operators for its {' and '.join(entry.operator for entry in translations)} nodes"
        super().__init__(name, network.inputs)
        self.network, self._arithmetic = network, arithmetic
        self.concurrency = min(thread_limit() or os.cpu_count() or 1, _MOST_AT_ONCE)

    def using(self, arithmetic: Arithmetic) -> "GraphRunner":
        return GraphRunner(self.network, arithmetic)

    def load(self, resources: ExitStack) -> Function:
        return graph_function(self.network, self._arithmetic)


def graph_function(network: Network, arithmetic: Arithmetic = "rounded") -> Function:
    tensors = (tensor for scope in with_subgraphs(network.graph) for tensor in scope.tensors().values())
    runs_as_it_is = arithmetic != "dithered" and all(tensor.dtype != np.float16 for tensor in tensors)
    graph = network.graph if runs_as_it_is else graph_in_fp32(network, arithmetic)
    return cpu_function(export_graph(graph, network.functions))


def graph_in_fp32(network: Network, arithmetic: Arithmetic) -> gs.Graph:
    """Return a copy of the graph that ONNX Runtime runs with this arithmetic."""
    graph = network.copy().graph
    convert_to_fp32(graph, rounding=arithmetic == "rounded")
    if arithmetic == "dithered":
        _dither_weights(graph)
    return graph


def _dither_weights(graph: gs.Graph) -> None:
    """Disturb the weights of convolutions and matmuls. In a quantized layer, the scales stand for them."""
    rng, layers = np.random.default_rng(0), CONVOLUTION_OPS | MATMUL_OPS | {"Einsum"}
    operands = [t for scope in with_subgraphs(graph) for node in scope.nodes if node.op in layers for t in node.inputs]
    for tensor in trace_back(operands, LAYOUT_OPS | QUANTIZE_OPS):
        if not is_constant(tensor) or tensor.dtype != np.float32:
            continue
        if tensor.values.size > _SMALLEST_WEIGHT or any(node.op in QUANTIZE_OPS for node in tensor.outputs):
            shares = (2 * rng.random(tensor.values.shape, np.float32) - 1) * np.float32(DITHER)
            tensor.values = np.asarray(tensor.values * (1 + shares), np.float32)
