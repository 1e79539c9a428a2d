"""Reading detections out of the outputs that each family of exports has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, softmax

from detrt.description import Description
from detrt.errors import InputError
from detrt.shapes import format_shape

Kind = Literal["logits", "ranked", "packed"]
"""Logits and relative boxes for each query; labels, boxes in pixels and scores; or box, score and class in a row."""

_NAMED: tuple[tuple[Kind, tuple[str, ...]], ...] = (
    ("logits", ("pred_logits", "pred_boxes")),
    ("logits", ("logits", "pred_boxes")),
    ("logits", ("labels", "dets")),
    ("ranked", ("labels", "boxes", "scores")),
    ("packed", ("output0",)),
)
_SMALLEST_SCORE = 1e-6


@dataclass(frozen=True)
class Detections:
    """One image's results, a row for each query."""

    boxes: NDArray[np.float64]
    """Four coordinates, as fractions of the image."""
    logits: NDArray[np.float64]
    scores: NDArray[np.float64]
    labels: NDArray[Any]
    """Where a row is one class's, that class. Where it has a score for every class, zero."""


@dataclass(frozen=True)
class Signature:
    kind: Kind
    names: tuple[str, ...]

    def read(self, outputs: Mapping[str, NDArray[Any]], size: tuple[int, int], how: Description) -> Detections:
        """`outputs` are one image's, and `size` is its width and height."""
        arrays = [outputs[name].astype(np.float64) for name in self.names]
        if self.kind == "logits":
            logits, boxes = (array.reshape(-1, array.shape[-1]) for array in arrays)
            scores = softmax(logits, axis=1)[:, :-1] if how.scores == "softmax" else expit(logits)
            return Detections(boxes, logits, scores, np.zeros(len(boxes)))
        if self.kind == "ranked":
            labels, boxes, scores = arrays[0], arrays[1] / (size * 2), arrays[2][:, None]
        else:
            boxes, scores, labels = arrays[0][:, :4], arrays[0][:, 4:5], arrays[0][:, 5]
        return Detections(boxes, logit(scores.clip(_SMALLEST_SCORE, 1 - _SMALLEST_SCORE)), scores, labels)


def recognize(outputs: Mapping[str, NDArray[Any]]) -> Signature:
    """The signature of a batch of outputs."""
    shapes = {name: array.shape for name, array in outputs.items()}

    def fits(kind: Kind, names: tuple[str, ...]) -> bool:
        if not set(names) <= shapes.keys() or not all(outputs[name].size for name in names):
            return False
        first, *others = (shapes[name] for name in names)
        if kind == "logits":
            return len(first) >= 3 and others == [(*first[:-1], 4)] and outputs[names[0]].dtype.kind == "f"
        return len(first) == 2 and others == [(*first, 4), first] if kind == "ranked" else first[2:] == (6,)

    pair = tuple(shapes)
    unnamed = [order for order in (pair, pair[::-1]) if len(pair) == 2 and fits("logits", order)]
    for kind, names in _NAMED:
        if fits(kind, names):
            return Signature(kind, names)
    if len(unnamed) == 1:
        return Signature("logits", unnamed[0])
    found = ", ".join(f"{name}:{format_shape(shape)}" for name, shape in shapes.items())
    known = "; ".join(", ".join(names) for _, names in _NAMED)
    raise InputError(f"cannot tell which outputs are detections, so cannot check them: {found}. Known names: {known}")
