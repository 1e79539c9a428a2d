"""Following data through a graph. Tensors are keyed by their names, from which no meaning is read."""

from collections.abc import Callable, Collection, Iterable

import onnx_graphsurgeon as gs

from detrt.graph.nodes import SHAPE_OPS, float_inputs, is_sequence, operands, producer


def ancestors(tensors: Iterable[gs.Tensor], follow: Callable[[gs.Node], Iterable[gs.Tensor]]) -> list[gs.Tensor]:
    """Return the tensors and those that they are computed from, in an order in which they could be computed.

    `follow` is given each producer that the search meets, and returns those of its inputs to go on to.
    """
    seen: set[str] = set()
    ordered = []
    stack = [(tensor, False) for tensor in tensors]
    while stack:
        tensor, expanded = stack.pop()
        if expanded:
            ordered.append(tensor)
        elif tensor.name and tensor.name not in seen:
            seen.add(tensor.name)
            node = producer(tensor)
            stack += [(tensor, True), *((source, False) for source in (follow(node) if node is not None else ()))]
    return ordered


def between(inputs: Iterable[gs.Tensor], outputs: Iterable[gs.Tensor]) -> list[gs.Tensor]:
    """Return the tensors whose values the outputs need, going back no further than the inputs, earliest first."""
    names = {tensor.name for tensor in inputs}

    def follow(node: gs.Node) -> list[gs.Tensor]:
        return [] if node.op in SHAPE_OPS or any(tensor.name in names for tensor in node.outputs) else operands(node)

    return ancestors(outputs, follow)


def trace_back(tensors: Iterable[gs.Tensor], through: Collection[str]) -> list[gs.Tensor]:
    """Return the tensors, and the float tensors that reach them through these operators alone, earliest first."""
    reached = ancestors(tensors, lambda node: float_inputs(node) if node.op in through else [])
    return [tensor for tensor in reached if not is_sequence(tensor)]


def only_reader(graph: gs.Graph, tensor: gs.Tensor) -> gs.Node | None:
    """Return the node that reads the tensor, unless another does too or the tensor is an output of the graph."""
    is_private = len(tensor.outputs) == 1 and not is_output(graph, tensor)
    return tensor.outputs[0] if is_private else None


def is_output(graph: gs.Graph, tensor: gs.Tensor) -> bool:
    return any(tensor is output for output in graph.outputs)


def descendants(graph: gs.Graph, start: Iterable[gs.Tensor], stop: Collection[str] = ()) -> set[str]:
    """Return the names of the `start` tensors and of all that is computed from them without a `stop` operator."""
    names = {tensor.name for tensor in start}
    for node in graph.nodes:
        if node.op not in stop and any(tensor.name in names for tensor in operands(node)):
            names.update(tensor.name for tensor in node.outputs if tensor.name)
    return names


def data_tensors(graph: gs.Graph) -> set[str]:
    """Name the tensors that depend on the inputs' values. The rest are constants and shape arithmetic."""
    return descendants(graph, graph.inputs, stop=SHAPE_OPS)
