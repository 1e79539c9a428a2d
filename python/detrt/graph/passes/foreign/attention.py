"""NVIDIA's and mmcv's attention nodes, written with one GridSample for each level.

This follows the two plugins' kernels, which compute the same, and shares nothing with detrt's own portable body.
With B images, S tokens, Q queries, H heads of D channels, and L levels of P points, both plugins take:

    value         [B, S, H, D]
    level_shapes  [L, 2]              integers: the height and the width
    level_starts  [L]                 integers: the first token
    locations     [B, Q, H, L, P, 2]  x and y, from 0 to 1
    weights       [B, Q, H, L, P]

NVIDIA's result is [B, Q, H, D], and mmcv's is [B, Q, H * D].
"""

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import FOREIGN_ATTENTION_OPS, NVIDIA_PLUGIN, display_name, is_float
from detrt.graph.passes.foreign.translation import drop_unused_domains, untranslatable
from detrt.shapes import format_shape


@dataclass(frozen=True)
class _Sizes:
    heads: int
    channels: int
    level_shapes: list[list[int]]
    level_starts: list[int]


def foreign_attention(network: Network) -> list[gs.Node]:
    return [node for node in network.graph.nodes if node.op in FOREIGN_ATTENTION_OPS]


def measurable_copy(network: Network) -> Network:
    """Return a copy that ONNX Runtime can run. Each attention node gives zeros, and its inputs are the outputs."""
    copy = network.copy()
    nodes = foreign_attention(copy)
    inputs = {tensor.name: tensor for node in nodes for tensor in node.inputs}
    with copy.edit() as editor:
        for node in nodes:
            _check_types(node)
            value, locations = node.inputs[0], node.inputs[3]
            dimensions = [
                editor.add("Shape", [locations], editor.variable(np.int64), end=2),
                editor.add("Shape", [value], editor.variable(np.int64), start=2),
            ]
            zero = editor.constant(np.zeros((), value.dtype))
            zeros = editor.add("Expand", [zero, editor.add("Concat", dimensions, axis=0)])
            editor.take_over(node.outputs[0], zeros if node.op == NVIDIA_PLUGIN else editor.reshape(zeros, (0, 0, -1)))
        copy.graph.outputs = [editor.add("Identity", [tensor]) for tensor in inputs.values()]
    return copy


def expand_attention(network: Network, measurable: Network) -> None:
    """Replace each attention node by standard operators, with the sizes that its `measurable_copy` shows."""
    tensors = measurable.graph.tensors()
    with network.edit() as editor:
        for node in foreign_attention(network):
            sizes = _measure(node, measurable, [tensors[tensor.name] for tensor in node.inputs])
            editor.take_over(node.outputs[0], _write_definition(editor, node, sizes))
    drop_unused_domains(network.graph)


def correct_output_shapes(network: Network) -> None:
    """Replace the sizes that the file states for its outputs by the measured ones. Dynamic dimensions stay dynamic.

    TAO tells the exporter that a node's result has the shape of its value, and that mistake can reach the outputs.
    """
    for tensor in filter(network.shapes.knows, network.graph.outputs):
        stated, measured = tensor.shape or (), network.shapes.dynamic(tensor)
        sizes = zip(stated if len(stated) == len(measured) else measured, measured, strict=True)
        tensor.shape = [size if isinstance(claim, int) else claim for claim, size in sizes]


def _check_types(node: gs.Node) -> None:
    if untyped := [tensor.name for tensor in node.inputs if tensor.dtype is None]:
        raise untranslatable(node, f"the type of its input {untyped[0]} is not known")
    value, level_shapes, level_starts, locations, weights = node.inputs
    has_integer_levels = all(tensor.dtype in (np.int32, np.int64) for tensor in (level_shapes, level_starts))
    if not (has_integer_levels and all(map(is_float, (value, locations, weights)))):
        raise untranslatable(node, "its second and third inputs must be integers, and the others floats")


def _measure(node: gs.Node, measurable: Network, inputs: list[gs.Tensor]) -> _Sizes:
    shapes = [measurable.shapes.of(tensor) for tensor in inputs]
    value, level_shapes, level_starts, locations, weights = shapes
    if not (
        (len(value), len(weights)) == (4, 5)
        and (weights[0], weights[2]) == (value[0], value[2])
        and (level_shapes, level_starts, locations) == ((weights[3], 2), (weights[3],), (*weights, 2))
    ):
        raise untranslatable(
            node,
            f"its inputs have the shapes {', '.join(map(format_shape, shapes))}, "
            "and must have BxSxHxD, Lx2, L, BxQxHxLxPx2 and BxQxHxLxP",
        )
    if (evaluate := measurable.subgraph([], inputs[1:3])) is None:
        raise untranslatable(node, "its levels depend on the values of the graph's inputs, and must be fixed")
    sizes = _Sizes(value[2], value[3], *(array.tolist() for array in evaluate()))
    for (height, width), start in zip(sizes.level_shapes, sizes.level_starts, strict=True):
        if min(height, width) < 1 or not 0 <= start <= value[1] - height * width:
            raise untranslatable(
                node, f"its level of {height}x{width} from token {start} does not fit in its {value[1]} tokens"
            )
    return sizes


def _write_definition(editor: Editor, node: gs.Node, sizes: _Sizes) -> gs.Variable:
    """Each head of each image is sampled as an image of its own. A 0 in a shape keeps that dimension as it is."""
    value, _, _, locations, weights = node.inputs
    one, two = (editor.constant(np.array(number, locations.dtype)) for number in (1, 2))
    grids = editor.add("Sub", [editor.add("Mul", [locations, two]), one])  # GridSample's grid runs from -1 to 1.
    samples = []
    for level, ((height, width), start) in enumerate(zip(sizes.level_shapes, sizes.level_starts, strict=True)):
        tokens = editor.add("Transpose", [editor.slice(value, start, height * width, axis=1)], perm=[0, 2, 3, 1])
        maps = editor.reshape(tokens, (-1, sizes.channels, height, width))  # [B * H, D, height, width]
        grid = editor.add("Gather", [grids, editor.integers(level)], axis=3)
        grid = editor.reshape(editor.add("Transpose", [grid], perm=[0, 2, 1, 3, 4]), (-1, 1, 0, 0, 0))
        grid = editor.add("Squeeze", [grid, editor.integers([1])])  # [B * H, Q, P, 2]
        # The operator's defaults are the plugins' way: bilinear, with zeros outside, and without align_corners.
        samples.append(editor.add("GridSample", [maps, grid]))  # [B * H, D, Q, P]
    # Reports name a layer by its first GridSample, so that takes the name which the user knows.
    samples[0].inputs[0].name = display_name(node)

    factors = editor.add("Transpose", [editor.cast(weights, value.dtype)], perm=[0, 2, 1, 3, 4])
    factors = editor.reshape(editor.reshape(factors, (0, 0, 0, -1)), (-1, 1, 0, 0))  # [B * H, 1, Q, L * P]
    weighted = editor.add("Mul", [editor.add("Concat", samples, axis=3), factors])
    sums = editor.add("ReduceSum", [weighted, editor.integers([3])], keepdims=0)  # [B * H, D, Q]
    result = editor.add("Transpose", [editor.reshape(sums, (-1, sizes.heads * sizes.channels, 0))], perm=[0, 2, 1])
    return editor.reshape(result, (0, 0, sizes.heads, sizes.channels)) if node.op == NVIDIA_PLUGIN else result
