"""Reading detections out of the outputs that each family of exports has."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from detrt.conventions import Conventions, Preprocessing, Signature
from detrt.errors import InputError
from detrt.shapes import Shape, format_shape

_IMAGENET = Preprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
FAMILIES = {
    "detrt": Conventions(signature=Signature(logits="pred_logits", boxes="pred_boxes")),
    "transformers": Conventions(signature=Signature(logits="logits", boxes="pred_boxes")),
    "rfdetr": Conventions(_IMAGENET, signature=Signature(logits="labels", boxes="dets")),
    "upstream": Conventions(
        signature=Signature(labels="labels", boxes="boxes", scores="scores", box_format="xyxy-pixels")
    ),
    "ultralytics": Conventions(signature=Signature(rows="output0")),
}
"""The conventions of each project's exports, which are known by the names of their outputs."""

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
        return Detections(self.boxes[rows], self.scores[rows, columns, None], labels)


def has_labels(rows: NDArray[Any]) -> bool:
    """Tell whether rows end in a score and a label. Two classes' scores are as wide, but are not whole numbers."""
    return rows.shape[-1] == _LABELLED_ROW and not (rows[..., -1] % 1).any()


def read(
    outputs: Mapping[str, NDArray[Any]], signature: Signature, size: tuple[int, int], conventions: Conventions
) -> Detections:
    """`outputs` are one image's, and `size` is its width and height."""
    arrays = {role: outputs[name].astype(np.float64) for role, name in signature.roles().items()}
    rows = arrays.get("rows")
    boxes = (arrays["boxes"] if rows is None else rows[:, :4]).reshape(-1, 4)
    if signature.box_format == "cxcywh":
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    elif signature.box_format == "xyxy-pixels":
        boxes = boxes / (size * 2)
    if rows is not None:
        if has_labels(rows):
            return Detections(boxes, rows[:, 4:5], rows[:, 5])
        return Detections(boxes, rows[:, 4:], one_class=True)
    if "labels" in arrays:
        return Detections(boxes, arrays["scores"].reshape(-1, 1), arrays["labels"].ravel())
    table = arrays["logits" if signature.logits else "scores"]
    table = table.reshape(-1, table.shape[-1])
    if not signature.logits:
        return Detections(boxes, table)
    if conventions.scores == "softmax":
        return Detections(boxes, softmax(table, axis=1)[:, :-1], one_class=True)
    return Detections(boxes, expit(table))


def read_batch(
    outputs: Mapping[str, NDArray[Any]], sizes: Iterable[tuple[int, int]], conventions: Conventions
) -> list[Detections]:
    """Read each image's detections out of a batch of outputs. `sizes` has each image's width and height."""
    signature = recognize(outputs, conventions)
    names = list(signature.roles().values())
    rows = zip(*(outputs[name] for name in names), strict=True)
    return [
        read(dict(zip(names, row, strict=True)), signature, size, conventions)
        for row, size in zip(rows, sizes, strict=False)
    ]


def family_of(names: Collection[str]) -> str | None:
    """Name the project whose exports have these outputs."""
    return next((f for f, known in FAMILIES.items() if known.signature and known.signature.is_among(names)), None)


def signature_by_names(names: Collection[str], conventions: Conventions) -> Signature | None:
    """Return the stated signature if the outputs have its names, or else a family's, if they have those."""
    if conventions.signature and conventions.signature.is_among(names):
        return conventions.signature
    return FAMILIES[family].signature if (family := family_of(names)) else None


def recognize(outputs: Mapping[str, NDArray[Any]], conventions: Conventions) -> Signature:
    """Return the signature of a batch of outputs."""
    return recognize_shapes({name: array.shape for name, array in outputs.items()}, conventions)


def recognize_shapes(shapes: Mapping[str, Shape], conventions: Conventions) -> Signature:
    """Return the signature of outputs with these shapes. It is an error if they have none, or do not fit it."""
    listed = ", ".join(f"{name}:{format_shape(shape)}" for name, shape in shapes.items())
    if (signature := signature_by_names(shapes, conventions)) is None:
        raise InputError(
            f"the outputs ({listed}) are of no known family, so detections cannot be read from them. Describe them "
            "with --outputs logits=NAME,boxes=NAME or the like, "
            "and where needed --box-format, --scores, --mean and --std"
        )
    roles = {role: shapes[name] for role, name in signature.roles().items()}
    *queries, width = roles.pop("rows" if signature.rows else "boxes")
    boxes_fit = len(queries) == 2 and width > 4 if signature.rows else len(queries) >= 2 and width == 4
    others_fit = all(
        list(shape if role == "labels" or (role == "scores" and signature.labels) else shape[:-1]) == queries
        for role, shape in roles.items()
    )
    # After NMS there may be no boxes, but there is always a class.
    has_classes = bool(signature.labels) or all(shape[-1:] != (0,) for shape in roles.values())
    if not (boxes_fit and others_fit and has_classes):
        described = ",".join(f"{role}={name}" for role, name in signature.roles().items())
        advice = "each needs a batch axis and then a row for each box"
        advice = advice if conventions.origins.get("signature") == "option" else "describe them with --outputs"
        raise InputError(f"the outputs ({listed}) do not have the shapes of {described}: {advice}")
    return signature
