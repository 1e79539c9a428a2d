"""Running a graph on the CPU for a check."""

from collections.abc import Callable

import onnx
import onnx_graphsurgeon as gs

from detrt.graph import onnx_file, runtime, selection
from detrt.graph.precision import precision_of
from detrt.graph.runtime import Arrays
from detrt.graph.widening import widen

Function = Callable[[Arrays], Arrays]


def cpu_graph(model: onnx.ModelProto, *, rounding: bool) -> gs.Graph:
    """The graph in FP32 operators. What was FP16 is either really rounded or kept exact."""
    graph = onnx_file.to_graph(model)
    widen(graph, rounding=rounding)
    return graph


def _function(model: onnx.ModelProto) -> Function:
    session = runtime.open_session(model)
    return lambda feeds: runtime.run(session, feeds)


def cpu_function(model: onnx.ModelProto, *, rounding: bool) -> Function:
    if precision_of(model) == "fp32":
        return _function(model)
    return _function(onnx_file.to_model(cpu_graph(model, rounding=rounding), like=model))


def selecting_function(model: onnx.ModelProto) -> Function:
    """The graph without rounding, with its query selection as one more output where it has one."""
    graph = cpu_graph(model, rounding=False)
    selection.expose(graph)
    return _function(onnx_file.to_model(graph, like=model))


def pinned_function(model: onnx.ModelProto, *, rounding: bool) -> Function | None:
    """The graph with its query selection as one more input. See `selection.pin`."""
    graph = cpu_graph(model, rounding=rounding)
    return _function(onnx_file.to_model(graph, like=model)) if selection.pin(graph) else None
