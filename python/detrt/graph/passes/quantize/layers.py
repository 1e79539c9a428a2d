"""The convolutions that could run in INT8, and where TensorRT needs Q/DQ nodes to fuse each into one kernel.

Everything here goes by the names of nodes and tensors, so that it also holds for copies of the graph.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_graphsurgeon as gs
from scipy.cluster.hierarchy import DisjointSet

from detrt.graph.analysis.dataflow import data_tensors
from detrt.graph.network import Network
from detrt.graph.nodes import SHAPE_OPS, is_constant, producer

_POINTWISE_OPS = frozenset(
    {"Add", "BatchNormalization", "Clip", "Div", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mul", "Relu"}
    | {"Sigmoid", "Tanh"}
)
"""TensorRT computes these together with the convolution before them."""
_COPYING_OPS = frozenset({"Concat", "Identity", "MaxPool", "Pad", "Slice", "Split"})


class Site(NamedTuple):
    """An input of a node, before which a pair of Q/DQ nodes goes."""

    node: str
    position: int
    tensor: str


@dataclass(frozen=True)
class Layer:
    """A convolution, with the pool before it and the residual sum and activation after it."""

    name: str
    """This is the name of the Conv node."""
    sites: tuple[Site, ...]
    """The convolution's own input is first."""
    results: tuple[str, ...]
    """These tensors are written by the layer. The one after the activation is first."""


def name_nodes(network: Network) -> None:
    """Give each node a name of its own, which ONNX does not ask for."""
    taken: set[str] = set()
    with network.edit() as editor:
        for node in network.graph.nodes:
            if not node.name or node.name in taken:
                node.name = editor.name(node.op)
            taken.add(node.name)


def nodes_by_name(graph: gs.Graph) -> dict[str, gs.Node]:
    return {node.name: node for node in graph.nodes}


def is_plain_convolution(node: gs.Node) -> bool:
    """Tell whether a node is a 2D convolution with constant FP32 weights."""
    weights = node.inputs[1:]
    return (
        node.op == "Conv"
        and all(is_constant(t) and t.dtype == np.float32 for t in weights)
        and weights[0].values.ndim == 4
    )


def copied_inputs(node: gs.Node) -> list[gs.Tensor]:
    """Return the inputs whose values a node only copies. TensorRT moves a quantizer back through such a node."""
    if node.op == "Concat":
        return list(node.inputs)
    is_nearest = node.op == "Resize" and node.attrs.get("mode", "nearest") == "nearest"
    return node.inputs[:1] if is_nearest or node.op in _COPYING_OPS else []


def value_readers(tensor: gs.Tensor) -> list[gs.Node]:
    return [node for node in tensor.outputs if node.op not in SHAPE_OPS]


def find_layers(network: Network) -> list[Layer]:
    """List the layers in the order in which they run."""
    data, claimed, layers = data_tensors(network.graph), set[str](), []
    # Where two convolutions meet in a sum, the later one takes it in.
    for node in reversed(network.graph.nodes):
        if not (is_plain_convolution(node) and node.inputs[0].name in data):
            continue
        result, skip = _fused_tail(network, node, data, claimed)
        sites, results = [Site(node.name, 0, node.inputs[0].name)], [result.name]
        if skip:
            sites.append(skip)
            claimed.add(skip.node)
        pool = producer(node.inputs[0])
        if pool is not None and pool.op == "AveragePool" and len(value_readers(pool.outputs[0])) == 1:
            sites.append(Site(pool.name, 0, pool.inputs[0].name))
            results.append(pool.outputs[0].name)
        layers.append(Layer(node.name, tuple(sites), tuple(results)))
    return layers[::-1]


def _fused_tail(network: Network, conv: gs.Node, data: set[str], claimed: set[str]) -> tuple[gs.Tensor, Site | None]:
    """Return the last tensor of the pointwise nodes after a convolution, and the skip input of a sum among them."""
    result, skip, shapes = conv.outputs[0], None, network.shapes
    inside = {result.name}
    while True:
        for node in value_readers(result):
            outside = [i for i, tensor in enumerate(node.inputs) if tensor.name in data - inside]
            if node.op not in _POINTWISE_OPS or node.outputs[0].name in inside:
                continue
            if outside:
                other = node.inputs[outside[0]]
                is_residual = node.op == "Add" and shapes.of(other) == shapes.of(result)
                if not is_residual or skip or node.name in claimed or len(value_readers(result)) > 1:
                    continue
                skip = Site(node.name, outside[0], other.name)
            result = node.outputs[0]
            inside.add(result.name)
            break
        else:
            return result, skip


def scale_groups(graph: gs.Graph, layers: list[Layer]) -> list[list[str]]:
    """Group the quantized tensors that must share a scale, since a concat or another copy joins them."""
    groups = DisjointSet(graph.tensors())
    for tensor, result in _copies(graph):
        groups.merge(tensor.name, result.name)
    members: dict[str, list[str]] = {}
    for name in dict.fromkeys(site.tensor for layer in layers for site in layer.sites):
        members.setdefault(groups[name], []).append(name)
    return list(members.values())


def _copies(graph: gs.Graph) -> Iterator[tuple[gs.Tensor, gs.Tensor]]:
    return ((tensor, result) for node in graph.nodes for tensor in copied_inputs(node) for result in node.outputs)
