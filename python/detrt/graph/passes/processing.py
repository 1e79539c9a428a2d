"""Moving the scaling of pixels and the decoding of boxes into a detector's graph.

The result has the signature of upstream RT-DETR's own exports, but takes uint8 pixels.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from detrt.conventions import Conventions, Preprocessing, Signature
from detrt.detection.feeding import SCALE_FACTOR, UPSTREAM_SIZES
from detrt.detection.resizing import mean_and_std
from detrt.detection.signatures import background_label, column_slices
from detrt.errors import InputError
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import is_float
from detrt.progress import Progress
from detrt.tensors import ImageLayout, require_image, smallest_batch

SIGNATURE = Signature(labels="labels", boxes="boxes", scores="scores", box_format="xyxy-pixels")


def add_processing(network: Network, _progress: Progress) -> None:
    conventions, signature, roles = network.conventions or Conventions(), network.signature, network.input_roles
    inputs = {roles[tensor.name]: tensor for tensor in reversed(network.graph.inputs)}
    _, layout = require_image(network.inputs, "--end-to-end")
    image, by_name = inputs["image"], {tensor.name: tensor for tensor in network.graph.outputs}
    outputs = {role: by_name[name] for role, name in signature.roles().items() if role != "counts"}
    shapes = {role: network.shapes.at_batch_one(tensor) for role, tensor in outputs.items()}
    queries = math.prod(shapes["rows" if signature.rows else "boxes"][:-1]) // smallest_batch(network.inputs)
    if any(node.op == "NonMaxSuppression" for node in network.graph.nodes):
        raise InputError("--end-to-end cannot be used: the graph has NMS, so its count of boxes is not fixed")

    if others := [name for name in by_name if name not in signature.roles().values()]:
        network.report.count(f"outputs left out by --end-to-end ({', '.join(others)})", len(others))

    with network.edit() as editor:
        graph = network.graph
        if is_float(image):
            _scale_pixels(editor, image, layout, conventions.preprocessing)
        for tensor in graph.tensors().values():
            if tensor.name in SIGNATURE.roles():
                tensor.name = editor.name(tensor.name)
        per_image = queries * smallest_batch(network.inputs)
        widths = {role: math.prod(shape) // per_image for role, shape in shapes.items()}
        tables = {
            role: editor.reshape(editor.cast(tensor, np.float32), (-1, queries, widths[role]))
            for role, tensor in outputs.items()
        }
        if signature.rows:
            rows = tables.pop("rows")
            for role, part in column_slices(signature.columns or (), widths["rows"]).items():
                tables[role], widths[role] = (
                    _columns(editor, rows, *range(part.start, part.stop)),
                    part.stop - part.start,
                )
        labels, boxes, scores = _best_detections(editor, tables, widths, queries, signature, conventions)
        if offsets := signature.corner_offsets:
            steps = editor.add("Mul", [_columns(editor, boxes, 2, 3, 2, 3), _floats(editor, offsets)])
            boxes = editor.add("Add", [_columns(editor, boxes, 0, 1, 0, 1), steps])
        if not signature.in_image_pixels:
            if signature.frame != (1, 1):
                boxes = editor.add("Div", [boxes, _floats(editor, signature.frame * 2)])
            if (sizes := inputs.get("sizes")) is None or SCALE_FACTOR in roles:
                graph.inputs.append(sizes := gs.Variable(UPSTREAM_SIZES, np.dtype(np.int64), [image.shape[0], 2]))
            sides = (0, 1, 0, 1) if conventions.preprocessing.sizes == "wh" else (1, 0, 1, 0)
            factors = _columns(editor, editor.reshape(editor.cast(sizes, np.float32), (0, 1, 2)), *sides)
            boxes = editor.add("Mul", [boxes, factors])
        graph.outputs = [labels, boxes, scores]
        for tensor, name, more in zip(graph.outputs, ("labels", "boxes", "scores"), ([], [4], []), strict=True):
            tensor.name, tensor.shape = name, [image.shape[0], queries, *more]
    network.conventions = replace(conventions, signature=SIGNATURE)


def _floats(editor: Editor, values: Any) -> gs.Constant:
    return editor.constant(np.array(values, np.float32))


def _columns(editor: Editor, tensor: gs.Tensor, *columns: int) -> gs.Variable:
    return editor.add("Gather", [tensor, editor.integers(columns)], axis=2)


def _scale_pixels(editor: Editor, image: gs.Variable, layout: ImageLayout, preprocessing: Preprocessing) -> None:
    if (preprocessing.resize == "pad" or preprocessing.limit) and any(preprocessing.mean):
        raise InputError("--end-to-end cannot be used: this model pads after it takes off a mean, which no pixel does")
    scaled = editor.variable(image.dtype)
    editor.replace(image, scaled)
    image.dtype = np.dtype(np.uint8)
    pixels = editor.add("Mul", [editor.cast(image, np.float32), _floats(editor, preprocessing.scale)])
    for op, values, neutral in zip(("Sub", "Div"), mean_and_std(preprocessing, layout.channels), (0, 1), strict=True):
        if (values != neutral).any():
            pixels = editor.add(op, [pixels, _floats(editor, values.reshape(layout.shape(1, (1, 1))))])
    editor.cast_into(pixels, scaled)


def _top_k(editor: Editor, tensor: gs.Tensor, count: int) -> tuple[gs.Variable, gs.Variable]:
    values, indices = editor.add("TopK", [tensor, editor.integers([count])], axis=-1), editor.variable(np.int64)
    values.inputs[0].outputs.append(indices)
    return values, indices


def _best_detections(
    editor: Editor,
    tables: Mapping[str, gs.Variable],
    widths: Mapping[str, int],
    queries: int,
    signature: Signature,
    conventions: Conventions,
) -> tuple[gs.Variable, gs.Variable, gs.Variable]:
    """Return the labels, boxes and scores, best first, by the rules of `signatures.read` and `Detections.ranked`.

    The `tables` are by role, and each is `[batch, queries, width]`.
    """
    boxes, labels, background = tables["boxes"], tables.get("labels"), conventions.background_class
    is_softmax, classes = (
        "logits" in tables and conventions.scores == "softmax",
        widths.get("logits") or widths["scores"],
    )
    scores = (
        tables["scores"]
        if "scores" in tables
        else editor.add("Softmax" if is_softmax else "Sigmoid", [tables["logits"]])
    )
    if labels is not None:
        if (label := background_label(conventions)) is not None:
            scores = editor.add(
                "Where", [editor.add("Equal", [labels, _floats(editor, label)]), _floats(editor, 0), scores]
            )
    else:
        if background == "first":
            scores = editor.add("Mul", [scores, _floats(editor, np.arange(classes) > 0)])
        elif background == "last":
            classes -= 1
            scores = _columns(editor, scores, *range(classes))
        if is_softmax or signature.rows:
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
