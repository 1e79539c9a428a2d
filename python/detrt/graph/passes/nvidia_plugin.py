"""A baseline for `compare`: the attention on NVIDIA's own plugin, which takes finished locations and weights."""

from collections import Counter

import numpy as np
import onnx_graphsurgeon as gs

from detrt.errors import InputError
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import NVIDIA_PLUGIN
from detrt.graph.operators import FUSED
from detrt.progress import Progress


def use_nvidia_plugin(network: Network, _progress: Progress, version: str) -> None:
    """Only TensorRT runs the result. The plugin takes one float type throughout, so FP16 locations are rounded."""
    shapes = network.shapes
    with network.edit() as editor:
        for node in network.attention_nodes:
            inputs, width = _plugin_inputs(editor, shapes, node), node.attrs["heads"] * node.attrs["channels"]
            output = editor.add(NVIDIA_PLUGIN, inputs, plugin_version=version, plugin_namespace="")
            editor.take_over(node.outputs[0], editor.reshape(output, (0, 0, width)))


def _plugin_inputs(editor: Editor, shapes: TensorShapes, node: gs.Node) -> list[gs.Tensor]:
    attributes, dtype = node.attrs, node.inputs[0].dtype
    heads, level_shapes = attributes["heads"], np.reshape(attributes["level_shapes"], (-1, 2))
    levels, counts = len(level_shapes), Counter(attributes["point_levels"])
    if list(attributes["point_levels"]) != np.repeat(range(levels), counts[0]).tolist():
        per_level = ", ".join(str(counts[level]) for level in range(levels))
        raise InputError(
            f"NVIDIA's plugin needs as many points on each level, in order, and this model has {per_level}"
        )
    points = (heads, levels, counts[0])

    def constant(values: object, kind: type) -> gs.Constant:
        return editor.constant(np.array(values, kind))

    def columns(tensor: gs.Tensor, start: int, count: int, width: int) -> gs.Tensor:
        return tensor if count == width else editor.slice(tensor, start, count)

    def read(index: int, column: str, *shape: int) -> gs.Tensor:
        tensor = node.inputs[index]
        sliced = columns(tensor, attributes.get(column, 0), int(np.prod(shape)), shapes.of(tensor)[-1])
        return editor.reshape(sliced, (0, 0, *shape))

    if node.op == FUSED:
        logits = editor.cast(read(2, "logits_column", heads, levels * counts[0]), np.float32)
        weights = editor.reshape(editor.add("Softmax", [logits], axis=-1), (0, 0, *points))
        reference_levels, size = shapes.of(node.inputs[3])[2:]
        reference = editor.reshape(node.inputs[3], (0, 0, 1, reference_levels, 1, size))
        scales = constant(np.reshape(attributes["point_scales"], (1, 1, 1, levels, -1, 2)), np.float32)
        steps = editor.add("Mul", [editor.cast(read(1, "offsets_column", *points, 2), np.float32), scales])
        if size == 4:
            steps = editor.add("Mul", [steps, columns(reference, 2, 2, size)])
        locations = editor.add("Add", [columns(reference, 0, 2, size), steps])
    else:
        locations, weights = read(1, "", *points, 2), read(2, "", *points)
    return [
        read(0, "value_column", heads, attributes["channels"]),
        constant(level_shapes, np.int32),
        constant(attributes["level_starts"], np.int32),
        editor.cast(locations, dtype),
        editor.cast(weights, dtype),
    ]
