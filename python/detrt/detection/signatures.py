"""Reading detections out of the outputs that each family of exports has."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from detrt.conventions import Column, Conventions, Signature
from detrt.errors import InputError
from detrt.shapes import Shape, format_shape
from detrt.tensors import Arrays

FAMILIES = {
    "detrt": Signature(logits="pred_logits", boxes="pred_boxes"),
    "transformers": Signature(logits="logits", boxes="pred_boxes"),
    "rfdetr": Signature(logits="labels", boxes="dets"),
    "upstream": Signature(labels="labels", boxes="boxes", scores="scores", box_format="xyxy-pixels"),
    "ultralytics": Signature(rows="output0"),
}
"""These projects' exports are known by the names of their outputs."""

_LABELLED_ROW = 6


@dataclass(frozen=True)
class Detections:
    """One image's results: a row for each query with a column for each class, or a row for each label."""

    boxes: NDArray[np.float64]
    """Each is left, top, right and bottom, as fractions of the image."""
    scores: NDArray[np.float64]
    labels: NDArray[np.float64] | None = None
    """This is each row's class, if rows have one column."""
    one_class: bool = False
    """Whether the model's own post-processing gives a query its best class alone."""
    source_rows: NDArray[np.intp] | None = None
    """After ranking, these say which of the model's rows each one was."""

    def best_pairs(self, count: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the rows and columns of the best scores, best first, as RT-DETR's own post-processing takes them."""
        scores = self.scores.max(1) if self.one_class else self.scores.ravel()
        best = (
            np.argpartition(-scores, count - 1)[:count] if 0 < count < scores.size else np.arange(scores.size)[:count]
        )
        best = best[np.argsort(-scores[best], kind="stable")]
        return (best, self.scores[best].argmax(1)) if self.one_class else np.divmod(best, self.scores.shape[1])

    def ranked(self, count: int) -> "Detections":
        """Return the best pairs of a query and a class as labelled rows."""
        rows, columns = self.best_pairs(count)
        labels = columns.astype(np.float64) if self.labels is None else self.labels[rows]
        return Detections(self.boxes[rows], self.scores[rows, columns, None], labels, source_rows=rows)


def column_slices(columns: Iterable[Column], width: int) -> dict[str, slice]:
    """Say which of a row's `width` numbers hold the boxes, the scores and the labels."""
    slices, start = {}, 0
    for column in columns:
        count = {"box": 4, "scores": width - 4}.get(column, 1)
        slices[{"box": "boxes", "label": "labels"}.get(column, "scores")] = slice(start, start + count)
        start += count
    return slices


def _usual_columns(rows: NDArray[Any], signature: Signature) -> tuple[Column, ...]:
    """These are for rows that nothing describes. Two classes' scores are as wide as a score and a label."""
    if signature.labels:
        return "box", "score"
    has_labels = rows.shape[-1] == _LABELLED_ROW and not (rows[..., -1] % 1).any()
    return ("box", "score", "label") if has_labels else ("box", "scores")


def by_role(outputs: Mapping[str, NDArray[Any]], signature: Signature) -> Arrays:
    """Return the outputs under the names of their roles, with rows cut into boxes, scores and labels."""
    arrays = {role: outputs[name].astype(np.float64) for role, name in signature.roles().items() if role != "counts"}
    if (rows := arrays.pop("rows", None)) is not None:
        slices = column_slices(signature.columns or _usual_columns(rows, signature), rows.shape[-1])
        arrays |= {role: rows[..., columns] for role, columns in slices.items()}
    return arrays


def read(
    outputs: Mapping[str, NDArray[Any]], signature: Signature, size: tuple[int, int], conventions: Conventions
) -> Detections:
    """`outputs` are one image's, and `size` is its width and height."""
    arrays, background = by_role(outputs, signature), conventions.background_class
    boxes = arrays["boxes"].reshape(-1, 4)
    boxes = boxes[:, [1, 0, 3, 2]] if signature.has_y_first else boxes
    if offsets := signature.corner_offsets:
        boxes = np.tile(boxes[:, :2], 2) + np.tile(boxes[:, 2:], 2) * offsets
    boxes = boxes / ((size if signature.in_image_pixels else signature.frame) * 2)
    if "labels" in arrays:
        scores, labels = arrays["scores"].reshape(-1, 1), arrays["labels"].ravel()
        if (label := background_label(conventions)) is not None:
            scores = np.where(labels[:, None] == label, 0, scores)
        return Detections(boxes, scores, labels)
    table = arrays["logits" if signature.logits else "scores"]
    table, is_softmax = table.reshape(-1, table.shape[-1]), bool(signature.logits) and conventions.scores == "softmax"
    if signature.logits:
        table = softmax(table, axis=1) if is_softmax else expit(table)
    if background == "first":
        table[:, 0] = 0  # The column stays, so that the classes keep their ids.
    return Detections(boxes, table[:, :-1] if background == "last" else table, None, is_softmax or bool(signature.rows))


def background_label(conventions: Conventions) -> int | None:
    """Return the label that means "no object" in a model that gives labels, if it is known to have one."""
    if conventions.background == "last" and conventions.class_count:
        return conventions.class_count - 1
    return 0 if conventions.background == "first" else None


def is_flat(shapes: Mapping[str, Shape], signature: Signature) -> bool:
    """Tell whether the outputs list the whole batch's detections, with no batch axis."""
    return len(shapes[signature.rows or signature.boxes or ""]) == 2


def split_images(outputs: Mapping[str, NDArray[Any]], signature: Signature, batch: int) -> list[Arrays]:
    """Return the outputs that hold each image's detections, with no batch axis."""
    names = [name for role, name in signature.roles().items() if role != "counts"]
    if not is_flat({name: outputs[name].shape for name in names}, signature):
        return [{name: outputs[name][image] for name in names} for image in range(batch)]
    if batch > 1 and not signature.counts:
        raise InputError(f"{names[0]} has no batch axis, and no output counts each image's rows: use a batch of 1")
    counts = outputs[signature.counts].ravel() if signature.counts else [len(outputs[names[0]])]
    ends = np.cumsum(counts, dtype=np.intp)
    return [{name: outputs[name][start:end] for name in names} for start, end in pairwise([0, *ends])]


def read_batch(
    outputs: Mapping[str, NDArray[Any]], sizes: Sequence[tuple[int, int]], conventions: Conventions
) -> list[Detections]:
    """Read each image's detections out of a batch of outputs. `sizes` has each image's width and height."""
    signature = recognize(outputs, conventions)
    images = zip(split_images(outputs, signature, len(sizes)), sizes, strict=False)
    return [read(image, signature, size, conventions) for image, size in images]


def family_of(names: Collection[str]) -> str | None:
    """Name the project whose exports have these outputs."""
    return next((f for f, known in FAMILIES.items() if known.is_among(names)), None)


def signature_by_names(names: Collection[str], conventions: Conventions) -> Signature | None:
    """Return the stated signature if the outputs have its names, or else a family's, if they have those."""
    if conventions.signature and conventions.signature.is_among(names):
        return conventions.signature
    return FAMILIES[family] if (family := family_of(names)) else None


def recognize(outputs: Mapping[str, NDArray[Any]], conventions: Conventions) -> Signature:
    """Return the signature of a batch of outputs."""
    return recognize_shapes({name: array.shape for name, array in outputs.items()}, conventions)


def recognize_shapes(shapes: Mapping[str, Shape], conventions: Conventions) -> Signature:
    """Return the signature of outputs with these shapes. It is an error if they have none, or do not fit it."""
    listed = ", ".join(f"{name}:{format_shape(shape)}" for name, shape in shapes.items())
    if (signature := signature_by_names(shapes, conventions)) is None:
        raise InputError(
            f"the outputs ({listed}) are of no known family, so detections cannot be read from them. Describe them "
            "with --outputs logits=NAME,boxes=NAME or the like"
        )
    if not fits(shapes, signature):
        described = ",".join(f"{role}={name}" for role, name in signature.roles().items())
        advice = "each needs a row for each box"
        advice = advice if conventions.origins.get("signature") == "option" else "describe them with --outputs"
        raise InputError(f"the outputs ({listed}) do not have the shapes of {described}: {advice}")
    return signature


def fits(shapes: Mapping[str, Shape], signature: Signature) -> bool:
    """Tell whether outputs of these shapes can have the signature's roles."""
    roles = {role: shapes[name] for role, name in signature.roles().items() if role != "counts"}
    *queries, width = roles.pop("rows" if signature.rows else "boxes") or (0,)
    if signature.rows:
        columns = signature.columns or (("box", "score") if signature.labels else ("box", "scores"))
        boxes_fit = len(queries) in (1, 2) and width > 4 and (width == len(columns) + 3 or "scores" in columns)
    else:
        boxes_fit = len(queries) >= 1 and width == 4
    if signature.labels:
        return boxes_fit and all(list(shape) in (queries, [*queries, 1]) for shape in roles.values())
    # After NMS there may be no boxes, but there is always a class.
    return boxes_fit and all(list(shape[:-1]) == queries and shape[-1] > 0 for shape in roles.values())
