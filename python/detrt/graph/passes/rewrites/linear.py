"""Recognizing a linear layer, however an exporter spells it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from detrt.graph.analysis.dataflow import is_output
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import MATMUL_OPS, is_constant, producer

ALIGNMENT = 8
"""Tensor cores, and the attention kernel's wide loads, need rows whose length is a multiple of this."""


@dataclass(frozen=True)
class Linear:
    """`result` has the elements of `source @ weight + bias`."""

    source: gs.Tensor
    weight: NDArray[Any]
    biases: list[gs.Constant]
    result: gs.Tensor

    @property
    def bias(self) -> NDArray[Any]:
        return sum((tensor.values.ravel() for tensor in self.biases), np.zeros_like(self.weight[0]))

    def rows(self, editor: Editor, shapes: TensorShapes) -> gs.Tensor:
        """Return the source as [batch, rows, inputs]."""
        width = len(self.weight)
        shape = (shapes.batch, shapes.size(self.source) // (shapes.batch * width), width)
        return self.source if shapes.of(self.source) == shape else editor.reshape(self.source, (-1, *shape[1:]))


def linear_before(network: Network, result: gs.Tensor) -> Linear | None:
    """Return the layer that gives `result`, if nothing else reads a tensor on the way. Reshapes are skipped."""

    def private_producer(tensor: gs.Tensor) -> gs.Node | None:
        is_private = not is_output(network.graph, tensor) and (tensor is result or len(tensor.outputs) == 1)
        return producer(tensor) if is_private else None

    node, biases = private_producer(result), []
    while node is not None and node.op in ("Reshape", "Identity", "Add"):
        data, *others = sorted(node.inputs, key=is_constant)
        if node.op == "Add":
            if not is_constant(others[0]):
                return None
            biases.append(others[0])
        node = private_producer(data)
    if node is None or node.op not in MATMUL_OPS or not all(map(is_constant, node.inputs[1:])):
        return None
    source, weight = node.inputs[0], node.inputs[1].values
    weight = weight.T if node.attrs.get("transB") else weight
    biases += node.inputs[2:]
    if weight.ndim != 2 or any(bias.values.size != weight.shape[1] for bias in biases):
        return None
    shapes = network.shapes
    while (
        (node := producer(source)) is not None and node.op in ("Reshape", "Identity") and shapes.knows(node.inputs[0])
    ):
        source = node.inputs[0]
    if not shapes.knows(source) or shapes.size(source) % (shapes.batch * len(weight)):
        return None
    return Linear(source, weight, biases, result)
