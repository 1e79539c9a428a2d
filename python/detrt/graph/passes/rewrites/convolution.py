"""Reading a convolution's weights and geometry from a graph, and writing one back."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from detrt.graph.analysis.cost import Work
from detrt.graph.analysis.dataflow import between
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.nodes import display_name, is_constant
from detrt.graph.rule import Rewrite

_STEP = 8
"""A proof's maps are cut down by a multiple of this, so that the usual strides leave the same remainders on them."""


@dataclass(frozen=True)
class Convolution:
    """A convolution in two dimensions with constant weights."""

    name: str
    source: gs.Tensor
    weight: NDArray[Any]
    """Its shape is [outputs, inputs in a group, height, width]."""
    bias: NDArray[Any]
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    pads: tuple[int, ...] = (0, 0, 0, 0)
    groups: int = 1

    @property
    def is_pointwise(self) -> bool:
        """Tell whether it only mixes the channels of each pixel, as a matmul does."""
        return self.weight.shape[2:] == self.strides == (1, 1) and self.groups == 1 and not any(self.pads)

    def followed_by(self, pointwise: "Convolution") -> "Convolution":
        """Return the one convolution that does the work of this one, which has no groups, and a pointwise one."""
        matrix = pointwise.weight[:, :, 0, 0]
        weight, bias = np.tensordot(matrix, self.weight, 1), matrix @ self.bias + pointwise.bias
        return replace(self, name=pointwise.name, weight=weight, bias=bias)

    def work(self, shapes: TensorShapes, like_result: gs.Tensor) -> Work:
        """`like_result` is any tensor with the height and the width of the result."""
        pixels, source_pixels = (pixels_per_image(shapes, tensor) for tensor in (like_result, self.source))
        activations = source_pixels * self.weight.shape[1] * self.groups + pixels * len(self.weight)
        return Work(activations, pixels * self.weight.size, self.weight.size)

    def add_to(self, editor: Editor) -> gs.Variable:
        result = editor.add(
            "Conv",
            [self.source, editor.floats(self.weight, self.source), editor.floats(self.bias, self.source)],
            kernel_shape=list(self.weight.shape[2:]),
            strides=list(self.strides),
            dilations=list(self.dilations),
            pads=list(self.pads),
            group=self.groups,
        )
        # Profiles and reports name layers, so the new node's name says which of the user's it stands for.
        result.inputs[0].name = editor.name_after(self.name)
        return result


def read_convolution(node: gs.Node | None) -> Convolution | None:
    """Return None for any other node, and for a convolution that is quantized or leaves its padding to the runtime."""
    if node is None or node.op != "Conv" or node.attrs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return None
    source, *parameters = (tensor for tensor in node.inputs if tensor.name)
    if not all(map(is_constant, parameters)) or len(parameters[0].shape) != 4 or source.dtype is None:
        return None
    weight, *bias = (wide_values(tensor) for tensor in parameters)
    geometry: dict[str, Any] = {k: tuple(node.attrs[k]) for k in ("strides", "dilations", "pads") if k in node.attrs}
    bias = bias or [np.zeros(len(weight), weight.dtype)]
    return Convolution(display_name(node), source, weight, bias[0], groups=node.attrs.get("group", 1), **geometry)


def pointwise_readers(tensor: gs.Tensor) -> list[Convolution]:
    return [layer for node in tensor.outputs if (layer := read_convolution(node)) and layer.is_pointwise]


def wide_values(constant: gs.Constant) -> NDArray[Any]:
    """Return the values in FP32 at least, so that arithmetic on FP16 weights rounds only its result."""
    return np.asarray(constant.values, np.promote_types(constant.dtype, np.float32))


def pixels_per_image(shapes: TensorShapes, tensor: gs.Tensor) -> float:
    count, _, *sides = shapes.of(tensor)
    return count * math.prod(sides) / shapes.batch


def proven_on_a_small_map(
    shapes: TensorShapes, sources: list[gs.Tensor], replacements: list[tuple[gs.Tensor, gs.Tensor]], count: int = 1
) -> Rewrite:
    """Return a rewrite whose nodes treat all pixels alike, so that it need not be proven at the full size."""
    names = {source.name for source in sources}
    added = [tensor for tensor in between(sources, [new for _, new in replacements]) if tensor.name not in names]
    layers = [node.attrs for tensor in added for node in tensor.inputs if node.op == "Conv"]
    least = 1 + max(max(layer["kernel_shape"]) * max(layer["dilations"]) for layer in layers)
    small = {
        source.name: (*shape[:2], *(min(side, least + (side - least) % _STEP) for side in shape[2:]))
        for source, shape in zip(sources, map(shapes.of, sources), strict=True)
    }
    return Rewrite(replacements, sources, test_shapes=small, count=count)
