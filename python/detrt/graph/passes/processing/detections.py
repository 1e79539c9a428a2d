"""Nodes that turn a detector's outputs into its best labels, boxes and scores, as `detection.boxes` does."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_graphsurgeon as gs

from detrt.conventions import Conventions, Signature
from detrt.detection.signatures import background_label, column_slices
from detrt.errors import InputError
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.tensors import smallest_batch


class Best(NamedTuple):
    """Each has a row for each image, with as many detections as the model has queries, best first."""

    labels: gs.Tensor
    boxes: gs.Tensor
    """These are corners: in the image's pixels if the model's are, and otherwise as fractions."""
    scores: gs.Tensor
    queries: gs.Tensor
    """These say which of the model's rows each detection comes from."""


class Decoder:
    """It reads the shapes that it needs when it is made, which must be before the network is edited."""

    def __init__(self, network: Network, purpose: str, *, keeps_others: bool = True) -> None:
        """Messages name the `purpose`. The others are outputs that hold no boxes, scores or labels, such as masks."""
        self.signature = signature = network.signature
        self._conventions = network.conventions or Conventions()
        if any(node.op == "NonMaxSuppression" for node in network.graph.nodes):
            raise InputError(f"{purpose} cannot be used: the graph has NMS, so its count of boxes is not fixed")
        tensors = {tensor.name: tensor for tensor in network.graph.outputs}
        shapes = {name: network.shapes.at_batch_one(tensor) for name, tensor in tensors.items()}
        names = {role: name for role, name in signature.roles().items() if role != "counts"}
        rows = math.prod(shapes[signature.rows or signature.boxes or ""][:-1])
        self._queries = rows // smallest_batch(network.inputs)
        self._outputs = {role: tensors[name] for role, name in names.items()}
        self._widths = {role: math.prod(shapes[name]) // rows for role, name in names.items()}
        others = [name for name in tensors if name not in signature.roles().values()]
        if others and not keeps_others:
            network.report.count(f"outputs left out by {purpose} ({', '.join(others)})", len(others))
        self._others = [(tensors[name], shapes[name]) for name in others if keeps_others]
        self._box_rows = shapes[signature.rows or signature.boxes or ""][:-1]

    def add_to(self, editor: Editor) -> Best:
        signature, widths = self.signature, dict(self._widths)
        tables = {
            role: editor.reshape(editor.cast(tensor, np.float32), (-1, self._queries, widths[role]))
            for role, tensor in self._outputs.items()
        }
        if signature.rows:
            rows = tables.pop("rows")
            for role, part in column_slices(signature.columns or (), widths["rows"]).items():
                tables[role] = columns(editor, rows, *range(part.start, part.stop))
                widths[role] = part.stop - part.start
        best = _best_detections(editor, tables, widths, self._queries, signature, self._conventions)
        boxes = columns(editor, best.boxes, 1, 0, 3, 2) if signature.has_y_first else best.boxes
        if offsets := signature.corner_offsets:
            steps = editor.add("Mul", [columns(editor, boxes, 2, 3, 2, 3), _floats(editor, offsets)])
            boxes = editor.add("Add", [columns(editor, boxes, 0, 1, 0, 1), steps])
        if not signature.in_image_pixels and signature.frame != (1, 1):
            boxes = editor.add("Div", [boxes, _floats(editor, signature.frame * 2)])
        return best._replace(boxes=boxes)

    def set_outputs(self, editor: Editor, best: Best, names: Signature, batch: int | str) -> None:
        """Make the detections the graph's outputs. Another output with a row for each query gets their order."""
        shaped: dict[str | None, tuple[gs.Tensor, Sequence[int | str]]] = {
            names.labels: (best.labels, (batch, self._queries)),
            names.boxes: (best.boxes, (batch, self._queries, 4)),
            names.scores: (best.scores, (batch, self._queries)),
        }
        for tensor, shape in self._others:
            name = f"model_{tensor.name}" if tensor.name in shaped else tensor.name
            if len(self._box_rows) == 2 and shape[:2] == self._box_rows:
                rows = editor.reshape(best.queries, (0, 0, 1))
                shaped[name] = editor.add("GatherND", [tensor, rows], batch_dims=1), (batch, *shape[1:])
            else:
                shaped[name] = tensor, tensor.shape
        for tensor in editor.graph.tensors().values():
            if tensor.name in shaped:
                tensor.name = editor.name(tensor.name)
        for output, (tensor, sides) in shaped.items():
            tensor.name, tensor.shape = output, sides
        editor.graph.outputs = [tensor for tensor, _ in shaped.values()]


def _floats(editor: Editor, values: Any) -> gs.Constant:
    return editor.constant(np.array(values, np.float32))


def columns(editor: Editor, tensor: gs.Tensor, *indices: int) -> gs.Variable:
    return editor.add("Gather", [tensor, editor.integers(indices)], axis=2)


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
) -> Best:
    """Choose the best detections by the rules of `signatures.read` and `Detections.ranked`.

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
            scores = columns(editor, scores, *range(classes))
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
    return Best(labels, editor.add("GatherElements", [boxes, corners], axis=1), scores, rows)
