"""What a model's outputs show about their own meaning. Each function returns None where they do not decide it."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from detrt.conventions import Background, Column, Signature, SizeOrder
from detrt.detection.signatures import FAMILIES, column_slices, family_of, fits

STRETCH = (2, 3)
"""An image's width and height are claimed to be this many times larger, to see which coordinates follow."""

NAMED_FAMILIES = FAMILIES | {
    "mmdeploy": Signature(rows="dets", labels="labels", box_format="xyxy"),
    "DeepStream-Yolo": Signature(labels="classes", boxes="boxes", scores="scores"),
}
"""Some families share their outputs' names, so the shapes must fit too."""
_LARGEST_FRACTION = 4
_SMALLEST_SIDE = 16
_ENOUGH_BOXES = 8
_NEARLY_ALL, _MOST, _SOME = 0.98, 0.8, 0.1
_LEAST_SPREAD = 0.2
_LEAST_REACH, _MOST_REACH = 0.55, 1.1
"""The centre of the farthest box lies between these shares of its frame."""


def find_roles(outputs: Mapping[str, NDArray[Any]]) -> tuple[str, Signature] | None:
    """Return the family and its signature, by the outputs' names and shapes, or else by what their rows hold."""
    shapes = {name: array.shape for name, array in outputs.items()}
    for family, signature in NAMED_FAMILIES.items():
        if signature.is_among(shapes) and fits(shapes, signature):
            return family, signature
    tables = [name for name, array in outputs.items() if array.dtype.kind == "f" and array.shape[1:][-1:] == (6,)]
    counts = [name for name, array in outputs.items() if array.dtype.kind == "i" and array.ndim == 1]
    if len(tables) == 1 and "label" in (find_columns(outputs[tables[0]], has_labels=False) or ()):
        if outputs[tables[0]].ndim == 2 and len(counts) == 1:
            return "Paddle", Signature(rows=tables[0], counts=counts[0], box_format="xyxy")
        return "DeepStream-Yolo" if tables == ["output"] else "rows", Signature(rows=tables[0], box_format="xyxy")
    return (name, FAMILIES[name]) if (name := family_of(shapes)) else None


def find_columns(rows: NDArray[Any], *, has_labels: bool) -> tuple[Column, ...] | None:
    """A label is a whole number, and a score lies between 0 and 1. With `has_labels` another output holds those."""
    rows = rows.reshape(-1, rows.shape[-1])
    rows = rows[np.isfinite(rows).all(1)]

    def fit(columns: tuple[Column, ...]) -> bool:
        parts = {role: rows[:, part] for role, part in column_slices(columns, rows.shape[1]).items()}
        scores, labels = parts["scores"], parts.get("labels", np.zeros(1))
        return bool(
            len(rows) and (scores >= 0).all() and (scores <= 1).all() and (scores % 1).any() and not (labels % 1).any()
        )

    parts: tuple[Column, ...] = ("box", "score") if has_labels else ("box", "score", "label")
    fitting = [columns for columns in permutations(parts) if rows.shape[1] == len(parts) + 3 and fit(columns)]
    if fitting:  # Boxes that are fractions look like scores, and every family that has them puts them first.
        return fitting[0] if len(fitting) == 1 or fitting[0] == parts else None
    return ("box", "scores") if not has_labels and fit(("box", "scores")) else None


def find_layout(boxes: NDArray[Any]) -> Literal["cxcywh", "xyxy"] | None:
    """A box's second corner lies beyond its first, whereas its size is often less than its centre."""
    boxes = np.unique(boxes[np.isfinite(boxes).all(1)], axis=0)
    if len(boxes) < _ENOUGH_BOXES:
        return None
    ordered = (boxes[:, 2:] >= boxes[:, :2]).all(1).mean()
    if ordered <= 1 - _SOME:
        return "cxcywh" if (boxes[:, 2:] >= 0).all() else None
    is_spread = (np.ptp(boxes[:, :2], axis=0) >= _LEAST_SPREAD * boxes[:, 2:].max(0)).all()
    return "xyxy" if ordered >= _NEARLY_ALL and is_spread else None


def find_size_order(boxes: NDArray[Any], stretched: NDArray[Any]) -> SizeOrder | Literal["ignored"] | None:
    """The boxes are those of one image, with its size as it is and then `STRETCH` times that, width first."""
    if boxes.shape != stretched.shape or not (usable := np.isfinite(boxes).all(1) & (boxes != 0).all(1)).any():
        return None
    growth = np.median(stretched[usable] / boxes[usable], axis=0)
    choices: dict[SizeOrder | Literal["ignored"], tuple[int, int]] = {
        "wh": STRETCH,
        "hw": STRETCH[::-1],
        "ignored": (1, 1),
    }
    return next((name for name, factors in choices.items() if np.allclose(growth, factors * 2, rtol=0.02)), None)


def lies_far_outside(boxes: NDArray[Any]) -> bool:
    """Tell whether many boxes would jut far out on the left or the top, were their first two numbers their centre."""
    return bool(len(boxes) and (boxes[:, :2] < boxes[:, 2:] / 4).any(1).mean() >= _SOME)


def find_frame(
    boxes: NDArray[Any], has_centres: bool, factors: Sequence[NDArray[Any]], size: tuple[int, int]
) -> tuple[float, float] | None:
    """Return the width and height of the boxes' frame, which does not follow the image's size.

    The graph's last constant `factors` give it exactly. Otherwise it is the input's `size`, if the boxes span that.
    """
    boxes = boxes[np.isfinite(boxes).all(1)]
    if len(boxes) and np.abs(boxes).max() <= _LARGEST_FRACTION:
        return 1.0, 1.0
    large = [factor.ravel() for factor in factors if factor.size and factor.min() >= _SMALLEST_SIDE]
    centres = boxes[:, :2] if has_centres else (boxes[:, :2] + boxes[:, 2:]) / 2
    farthest = centres.max(0, initial=0)
    frame: tuple[float, float] = size
    if len(large) == 1 and (np.resize(large[0][:2], large[0].size) == large[0]).all():
        width, height = np.resize(large[0], 2).tolist()
        frame = width, height
    elif not (
        set(np.concatenate(large).tolist()) <= set(size) if large else (farthest >= _LEAST_REACH * np.array(size)).all()
    ):
        return None
    return frame if (farthest <= _MOST_REACH * np.array(frame)).all() else None


def is_sigmoid_head(logits: NDArray[Any]) -> bool:
    """Most queries hold no object. A sigmoid head says so with low logits, and a softmax head with one high one."""
    is_log_softmax = np.allclose(logsumexp(logits, axis=1), 0, atol=0.01)
    return bool((logits.max(1) > 0).mean() < 0.5 and not is_log_softmax)


def find_background(table: NDArray[Any]) -> Background | None:
    """Under a softmax, the background is the best class of most queries. `table` has a row for each."""
    ends: dict[Background, int] = {"last": table.shape[1] - 1, "first": 0}
    best = table.argmax(1)
    return next((end for end, column in ends.items() if ends["last"] and (best == column).mean() >= _MOST), None)
