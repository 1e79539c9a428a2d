"""Watching tensors while a graph runs. Each is reduced inside the graph, so that memory stays small."""

import sys
from collections.abc import Iterable
from typing import Literal

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx.helper import make_node

from detrt.graph.analysis.cpu import Function, cpu_function
from detrt.graph.conversion import export_graph
from detrt.tensors import Arrays

Summary = Literal["shape", "peak", "sample"]
"""A tap reports a tensor's shape, its largest magnitude, or some of its elements."""

_TAP = "/detrt/tap"
_SAMPLE_STEP = 13
_SAMPLED_WHOLE = 2**15
"""A sample of a tensor up to this size holds every element."""
_CONSTANTS = {"flat": -1, "start": 0, "end": sys.maxsize, "step": _SAMPLE_STEP, "one": 1, "small": _SAMPLED_WHOLE}


def _nodes(name: str, summary: Summary) -> list[onnx.NodeProto]:
    inner, tap = name + _TAP + "/inner", name + _TAP
    flat, start, end, step, one, small = (f"{_TAP}/{key}" for key in _CONSTANTS)
    if summary == "shape":
        return [make_node("Shape", [name], [tap])]
    if summary == "peak":
        # Two reductions only read the tensor, where taking its absolute value would write another as large.
        return [
            make_node("ReduceMax", [name], [inner + "/max"], keepdims=0),
            make_node("ReduceMin", [name], [inner + "/min"], keepdims=0),
            make_node("Neg", [inner + "/min"], [inner]),
            make_node("Max", [inner + "/max", inner], [tap]),
        ]
    return [
        make_node("Reshape", [name, flat], [inner]),
        make_node("Shape", [inner], [inner + "/size"]),
        make_node("Greater", [inner + "/size", small], [inner + "/is_large"]),
        make_node("Where", [inner + "/is_large", step, one], [inner + "/step"]),
        make_node("Slice", [inner, start, end, start, inner + "/step"], [tap]),
    ]


def watch(
    graph: gs.Graph,
    tensors: Iterable[gs.Tensor],
    summary: Summary,
    functions: Iterable[onnx.FunctionProto] = (),
    *,
    optimized: bool = False,
) -> Function:
    """Return a function from the graph's inputs to each tensor's summary, by the tensor's name.

    An `optimized` graph runs faster, but may keep each watched tensor until the end. So it suits a few tensors.
    """
    names = dict.fromkeys(tensor.name for tensor in tensors)
    model = export_graph(graph, functions)
    # Each tap comes right after its tensor's producer, so that the tensor can be freed early.
    produced = {name for node in model.graph.node for name in node.output}
    nodes = [tap for name in names if name not in produced for tap in _nodes(name, summary)]
    for node in list(model.graph.node):
        nodes += [node, *(tap for name in node.output if name in names for tap in _nodes(name, summary))]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    for key, value in _CONSTANTS.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([value], np.int64), f"{_TAP}/{key}"))
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name + _TAP) for name in names)
    function = cpu_function(model, for_analysis=not optimized)

    def run(feeds: Arrays) -> Arrays:
        results = function(feeds)
        return {name: results[name + _TAP] for name in names}

    return run
