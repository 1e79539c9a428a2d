"""Moving the scaling of pixels and the decoding of boxes into a detector's graph.

The result has the signature of upstream RT-DETR's own exports, but takes uint8 pixels.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from detrt.conventions import Conventions, Preprocessing, Signature
from detrt.detection.signatures import has_labels
from detrt.errors import InputError
from detrt.graph.analysis.cpu import cpu_function
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import is_float
from detrt.progress import Progress
from detrt.tensors import Arrays, ImageLayout, require_image

SIZES = "orig_target_sizes"
SIGNATURE = Signature(labels="labels", boxes="boxes", scores="scores", box_format="xyxy-pixels")


def add_processing(network: Network, _progress: Progress, feeds: Iterable[Arrays]) -> None:
    """If the outputs are rows, the graph is run on the first of the `feeds` to see what their columns hold."""
    conventions, signature, roles = network.conventions or Conventions(), network.signature, network.input_roles
    inputs = {roles[tensor.name]: tensor for tensor in reversed(network.graph.inputs)}
    _, layout = require_image(network.inputs, "--end-to-end")
    image = inputs["image"]
    shapes = {name: spec.at_batch(1)[1:] for name, spec in network.outputs.items()}
    widths = {role: shapes[name][-1] for role, name in signature.roles().items()}
    queries = int(np.prod(shapes[signature.rows or signature.boxes or ""][:-1]))
    labelled = bool(signature.rows and has_labels(cpu_function(network.to_onnx())(next(iter(feeds)))[signature.rows]))

    if others := [name for name in shapes if name not in signature.roles().values()]:
        network.report.count(f"outputs left out by --end-to-end ({', '.join(others)})", len(others))

    with network.edit() as editor:
        graph = network.graph
        if is_float(image):
            _scale_pixels(editor, image, layout, conventions.preprocessing)
        by_name = {tensor.name: tensor for tensor in graph.outputs}
        outputs = {role: by_name[name] for role, name in signature.roles().items()}
        for tensor in graph.tensors().values():
            if tensor.name in SIGNATURE.roles():
                tensor.name = editor.name(tensor.name)
        labels, boxes, scores = _best_detections(editor, outputs, widths, queries, conventions, labelled)
        if signature.box_format == "cxcywh":
            halves = editor.add("Mul", [_columns(editor, boxes, 2, 3, 2, 3), _floats(editor, [-0.5, -0.5, 0.5, 0.5])])
            boxes = editor.add("Add", [_columns(editor, boxes, 0, 1, 0, 1), halves])
        if signature.box_format != "xyxy-pixels":
            if (sizes := inputs.get("sizes")) is None:
                graph.inputs.append(sizes := gs.Variable(SIZES, np.dtype(np.int64), [image.shape[0], 2]))
            width_and_height = editor.reshape(editor.cast(sizes, np.float32), (0, 1, 2))
            boxes = editor.add("Mul", [boxes, _columns(editor, width_and_height, 0, 1, 0, 1)])
        graph.outputs = [labels, boxes, scores]
        for tensor, name, more in zip(graph.outputs, ("labels", "boxes", "scores"), ([], [4], []), strict=True):
            tensor.name, tensor.shape = name, [image.shape[0], queries, *more]
    network.conventions = replace(conventions, signature=SIGNATURE)


def _floats(editor: Editor, values: Any) -> gs.Constant:
    return editor.constant(np.array(values, np.float32))


def _columns(editor: Editor, tensor: gs.Tensor, *columns: int) -> gs.Variable:
    return editor.add("Gather", [tensor, editor.integers(columns)], axis=2)


def _scale_pixels(editor: Editor, image: gs.Variable, layout: ImageLayout, preprocessing: Preprocessing) -> None:
    if preprocessing.resize == "pad" and any(preprocessing.mean):
        raise InputError("--end-to-end cannot be used: this model pads after it takes off a mean, which no pixel does")
    scaled = editor.variable(image.dtype)
    editor.replace(image, scaled)
    image.dtype = np.dtype(np.uint8)
    pixels = editor.add("Mul", [editor.cast(image, np.float32), _floats(editor, preprocessing.scale)])
    for op, values, neutral in (("Sub", preprocessing.mean, 0), ("Div", preprocessing.std, 1)):
        if set(values) != {neutral}:
            pixels = editor.add(
                op, [pixels, _floats(editor, np.reshape(values[: layout.channels], layout.shape(1, (1, 1))))]
            )
    editor.cast_into(pixels, scaled)


def _top_k(editor: Editor, tensor: gs.Tensor, count: int) -> tuple[gs.Variable, gs.Variable]:
    values, indices = editor.add("TopK", [tensor, editor.integers([count])], axis=-1), editor.variable(np.int64)
    values.inputs[0].outputs.append(indices)
    return values, indices


def _best_detections(
    editor: Editor,
    outputs: Mapping[str, gs.Tensor],
    widths: Mapping[str, int],
    queries: int,
    conventions: Conventions,
    labelled: bool,
) -> tuple[gs.Variable, gs.Variable, gs.Variable]:
    """Return the labels, boxes and scores, best first, by the rules of `Detections.ranked`. `outputs` are by role."""
    tables = {role: editor.reshape(editor.cast(t, np.float32), (0, queries, -1)) for role, t in outputs.items()}
    labels, one_class = tables.get("labels"), "rows" in tables
    if one_class:
        boxes, classes = _columns(editor, tables["rows"], 0, 1, 2, 3), widths["rows"] - 4
        if labelled:
            scores, labels = _columns(editor, tables["rows"], 4), _columns(editor, tables["rows"], 5)
        else:
            scores = _columns(editor, tables["rows"], *range(4, widths["rows"]))
    elif "logits" not in tables:
        boxes, scores, classes = tables["boxes"], tables["scores"], widths["scores"]
    elif one_class := conventions.scores == "softmax":
        boxes, classes = tables["boxes"], widths["logits"] - 1
        scores = _columns(editor, editor.add("Softmax", [tables["logits"]], axis=-1), *range(classes))
    else:
        boxes, scores, classes = tables["boxes"], editor.add("Sigmoid", [tables["logits"]]), widths["logits"]
    if one_class and labels is None:
        scores, labels = _top_k(editor, scores, 1)

    scores, best = _top_k(editor, editor.reshape(scores, (0, -1)), queries)
    if labels is None:
        rows = editor.add("Div", [best, editor.integers(classes)])
        labels = editor.add("Sub", [best, editor.add("Mul", [rows, editor.integers(classes)])])
    else:
        rows = best
        labels = editor.add("GatherElements", [editor.reshape(editor.cast(labels, np.int64), (0, -1)), rows], axis=1)
    corners = editor.add("Tile", [editor.reshape(rows, (0, 0, 1)), editor.integers([1, 1, 4])])
    return labels, editor.add("GatherElements", [boxes, corners], axis=1), scores
