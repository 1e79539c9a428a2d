"""Pairing one image's detections with the original's by optimal assignment, since top-k may reorder them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import logit

from detrt.detection.signatures import Detections
from detrt.parity.limits import DETECTED

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_SCORE_RANGE = (1e-7, 1 - 1e-3)
"""Scores are compared as logits within this range. Beyond it, FP16 cannot tell them apart."""
_BOX_MARGIN = 1.5e-3
"""Each box grows on every side by this share of the image, about a pixel, so that a sliver still has a steady IoU."""
_UNRELATED = 1.0
"""Two labelled rows whose cost reaches this are not the same detection."""
_CUT_OFF_MARGIN = 0.2
"""A list of the best detections may lose or gain those whose logit is this close to its last one's."""


@dataclass(frozen=True)
class Pairs:
    """A table with a row for each detection of either side. A side that lacks it has a score of 0 and the row -1."""

    label: Indices
    expected_row: Indices
    actual_row: Indices
    expected_box: Floats
    actual_box: Floats
    expected_score: Floats
    actual_score: Floats
    is_best_class: NDArray[np.bool_]
    """A query is listed once for each class that it scores well. This marks the first, which stands for its box."""

    def __len__(self) -> int:
        return len(self.label)

    def rows(self, kept: NDArray[np.bool_]) -> "Pairs":
        return Pairs(*(getattr(self, column.name)[kept] for column in fields(Pairs)))

    @property
    def is_paired(self) -> NDArray[np.bool_]:
        return (self.expected_row >= 0) & (self.actual_row >= 0)

    def box_errors(self) -> Floats:
        """Return 1 - IoU, which measures each box against its own size."""
        return np.where(self.is_paired, 1 - iou(self.expected_box, self.actual_box), np.inf)

    def score_errors(self) -> Floats:
        """Return the difference of the logits, which counts for a weak detection as it does for a strong one."""
        return np.where(self.is_paired, np.abs(_logits(self.expected_score) - _logits(self.actual_score)), np.inf)


def concatenate(tables: Sequence[Pairs]) -> Pairs:
    return Pairs(*(np.concatenate([getattr(table, column.name) for table in tables]) for column in fields(Pairs)))


def iou(first: Floats, second: Floats) -> Floats:
    """The two arrays of boxes broadcast. A box that is inside out overlaps only another that is inside out too."""
    overlap = first_area = second_area = np.ones(())
    with np.errstate(invalid="ignore", over="ignore"):
        for axis in (0, 1):
            a, b, c, d = first[..., axis], first[..., axis + 2], second[..., axis], second[..., axis + 2]
            shared = np.minimum(np.maximum(a, b), np.maximum(c, d)) - np.maximum(np.minimum(a, b), np.minimum(c, d))
            shared = np.where((b - a) * (d - c) < -((2 * _BOX_MARGIN) ** 2), np.minimum(shared, 0), shared)
            overlap = overlap * (shared + 2 * _BOX_MARGIN).clip(0)
            first_area = first_area * (np.abs(b - a) + 2 * _BOX_MARGIN)
            second_area = second_area * (np.abs(d - c) + 2 * _BOX_MARGIN)
        return np.asarray(np.nan_to_num(overlap / (first_area + second_area - overlap)))


def _logits(scores: Floats) -> Floats:
    return logit(scores.clip(*_SCORE_RANGE))


def pair(expected: Detections, actual: Detections) -> Pairs:
    """If neither side has labelled rows, both must have the same numbers of queries and classes."""
    if expected.labels is None and actual.labels is None:
        return _pair_queries(expected, actual)
    count = max(len(expected.boxes), len(actual.boxes))
    lists = _Rows.of(expected, count), _Rows.of(actual, count)
    # The cut-off is the original's, where it has one, so that a candidate cannot excuse itself with a short list.
    return _pair_rows(*lists, _cut_off(lists[expected.labels is None].scores))


def _assign(costs: Floats) -> tuple[Indices, Indices]:
    # A concave cost keeps close pairs together, rather than spreading a lost query's error along a chain of pairs.
    return linear_sum_assignment(np.sqrt(costs.clip(0)))


def _costs(expected_boxes: Floats, actual_boxes: Floats, logit_errors: Floats) -> Floats:
    """Boxes tell queries apart best. Scores decide between similar boxes, and between boxes that no longer overlap."""
    return 1 - iou(expected_boxes, actual_boxes) + np.minimum(logit_errors / 4, 0.5)


def _pair_queries(expected: Detections, actual: Detections) -> Pairs:
    """Pair whole queries. Then list each one's best class, the best scores of all, and each class's best query."""
    logit_errors = cdist(_logits(expected.scores), _logits(actual.scores), "chebyshev")
    queries, partners = _assign(_costs(expected.boxes[:, None], actual.boxes, logit_errors))
    scores = np.maximum(expected.scores, actual.scores[partners])
    best_classes, classes = scores.argmax(1), np.arange(scores.shape[1])
    listed = np.zeros(scores.shape, bool)
    listed[Detections(expected.boxes, scores).best_pairs(len(queries))] = True
    listed[scores.argmax(0), classes] = True
    listed &= scores > _SCORE_RANGE[0]
    listed[queries, best_classes] = True
    rows, labels = np.nonzero(listed)
    others = partners[rows]
    boxes, both_scores = (
        (expected.boxes[rows], actual.boxes[others]),
        (expected.scores[rows, labels], actual.scores[others, labels]),
    )
    return Pairs(labels, rows, others, *boxes, *both_scores, labels == best_classes[rows])


@dataclass(frozen=True)
class _Rows:
    """One side's labelled detections, best first and without padding."""

    rows: Indices
    labels: Indices
    boxes: Floats
    scores: Floats
    is_best_class: NDArray[np.bool_]
    is_due: NDArray[np.bool_]
    """Whether the other side must have it too, if its score is above the cut-off."""

    @classmethod
    def of(cls, detections: Detections, count: int) -> "_Rows":
        """A side with a score for every class offers both ways of listing them: its best scores, and best classes."""
        rows, columns = detections.best_pairs(count)
        least_due = -np.inf
        if detections.labels is None:
            # In a crowded image, a list of the best scores is full before it has every query's best class.
            least = detections.scores[rows, columns].min()
            if least >= DETECTED and detections.scores.size > count and not detections.one_class:
                least_due = float(_logits(np.asarray(least))) + _CUT_OFF_MARGIN
            best_classes = np.stack([np.arange(len(detections.scores)), detections.scores.argmax(1)])
            rows, columns = np.unique(np.hstack([best_classes, [rows, columns]]), axis=1)
        scores = detections.scores[rows, columns]
        labels = columns if detections.labels is None else detections.labels[rows]
        order = np.argsort(-scores, kind="stable")
        order = order[(scores[order] > 0) & (labels[order] >= 0)]
        boxes, is_best_class = detections.boxes[rows[order]], np.zeros(len(order), bool)
        is_best_class[np.unique(boxes, axis=0, return_index=True)[1]] = True
        is_due = (is_best_class & (_logits(scores[order]) >= least_due)) | (detections.labels is not None)
        return cls(rows[order], labels[order].astype(np.intp), boxes, scores[order], is_best_class, is_due)


def _cut_off(scores: Floats) -> float:
    """Return the logit from which a detection must be on both sides, given one side's whole list."""
    if not len(scores):
        return float(logit(DETECTED))
    logits = _logits(scores)
    return float(min(logits.min() + _CUT_OFF_MARGIN, np.median(logits), logit(DETECTED)))


def _pair_rows(expected: _Rows, actual: _Rows, cut_off: float) -> Pairs:
    ours, theirs = np.nonzero(expected.labels[:, None] == actual.labels)
    logits = _logits(expected.scores), _logits(actual.scores)
    costs = np.full((len(expected.rows), len(actual.rows)), _UNRELATED)
    related = _costs(expected.boxes[ours], actual.boxes[theirs], np.abs(logits[0][ours] - logits[1][theirs]))
    costs[ours, theirs] = np.minimum(related, _UNRELATED)
    ours, theirs = _assign(costs)
    is_related = costs[ours, theirs] < _UNRELATED
    ours, theirs = ours[is_related], theirs[is_related]
    due = [side.is_due & (values >= cut_off) for side, values in zip((expected, actual), logits, strict=True)]
    lost, extra = (np.setdiff1d(np.flatnonzero(d), paired) for d, paired in zip(due, (ours, theirs), strict=True))
    kept = due[0][ours] | due[1][theirs]
    return concatenate(
        [
            _table(expected, ours[kept], actual, theirs[kept]),
            replace(
                _table(expected, lost, expected, lost),
                actual_row=np.full(len(lost), -1),
                actual_score=np.zeros(len(lost)),
            ),
            replace(
                _table(actual, extra, actual, extra),
                expected_row=np.full(len(extra), -1),
                expected_score=np.zeros(len(extra)),
            ),
        ]
    )


def _table(first: _Rows, ours: Indices, second: _Rows, theirs: Indices) -> Pairs:
    return Pairs(
        first.labels[ours],
        first.rows[ours],
        second.rows[theirs],
        first.boxes[ours],
        second.boxes[theirs],
        first.scores[ours],
        second.scores[theirs],
        first.is_best_class[ours],
    )
