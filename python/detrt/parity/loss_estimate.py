"""Estimating the AP that a candidate loses, where there are no annotations.

Taking the original's detections for the truth would count every change as a loss, though the original is often wrong
itself. So each of them is taken for an object only with a chance that grows with its score, and that object's box
lies near the detection's, the nearer the higher the score. The estimate is the difference in expected AP.
"""

import numpy as np
from scipy.special import expit, logit

from detrt.conventions import Scores
from detrt.parity.evidence import DetectionErrors
from detrt.parity.pairing import Floats, Indices, Pairs, iou

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_SHARPNESS = 2.0
"""The logit of the chance that a detection is real is its score's logit times this."""
_LEAST_SPREAD, _SPREAD = 0.008, 0.12
"""Each edge of the true box is off by a share of its side, with the deviation `least + spread * (1 - score)`."""
_SOFTMAX_SLOPE, _SOFTMAX_SHIFT = 0.44, -1.1
"""A softmax head is far surer than it should be: half of DETR's detections that score 0.92 are real.

These turn its logit into the one that a sigmoid head would give. They were fitted to its hits on 50 photographs.
"""
_DRAWS = 16
_LEAST_CHANCE = 1e-3
LEAST_SCORE = float(expit(logit(_LEAST_CHANCE) / _SHARPNESS))
"""A detection that scores less is hardly ever taken for an object."""
_FOLDS = 8


def estimate_loss(table: DetectionErrors, scores: Scores = "sigmoid") -> float:
    """Return the loss in points of 100. The `scores` are the kind that the original gives."""
    return max(0.0, _difference(table.pairs, scores))


def standard_error(table: DetectionErrors, scores: Scores = "sigmoid") -> float:
    """Return about how far the estimate would be off on other images, by leaving out each part of these in turn."""
    images = table.slots[:, 0]
    # An image's views are neighbours, and so fall into the same part.
    parts = [part for part in np.array_split(np.unique(images), _FOLDS) if len(part)]
    losses = [_difference(table.pairs.rows(~np.isin(images, part)), scores) for part in parts]
    return float(np.std(losses) * np.sqrt(len(parts) - 1))


def _difference(pairs: Pairs, kind: Scores) -> float:
    logits = logit(pairs.expected_score.clip(1e-9, 1 - 1e-9))
    if kind == "softmax":
        logits = _SOFTMAX_SLOPE * logits + _SOFTMAX_SHIFT
    chances = expit(_SHARPNESS * logits)
    real = np.flatnonzero(chances > _LEAST_CHANCE)
    truths = _plausible_boxes(pairs.expected_box[real], expit(logits[real]))
    classes, labels = np.unique(pairs.label, return_inverse=True)
    objects = np.bincount(labels[real], chances[real], len(classes))
    if not objects.any():
        return 0.0
    # A class counts towards AP only if it has an object.
    weights, mean_aps = -np.expm1(-objects), []
    for boxes, scores in ((pairs.expected_box, pairs.expected_score), (pairs.actual_box, pairs.actual_score)):
        hits = np.zeros((len(pairs), len(_IOU_THRESHOLDS)))
        hits[real] = chances[real, None] * (iou(truths, boxes[real])[..., None] >= _IOU_THRESHOLDS).mean(0)
        listed = scores > 0
        sums = _precision_sums(labels[listed], scores[listed], hits[listed], len(classes))
        mean_aps.append(np.average(sums / np.maximum(objects, _LEAST_CHANCE), weights=weights))
    return float(100 * (mean_aps[0] - mean_aps[1]))


def _plausible_boxes(boxes: Floats, scores: Floats) -> Floats:
    """Return `[draws, boxes, 4]`. The draws come in opposite pairs, so that a small shift gains as much as it loses."""
    half = np.random.default_rng(0).standard_normal((_DRAWS // 2, len(boxes), 4))
    spread = (_LEAST_SPREAD + _SPREAD * (1 - scores))[:, None] * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    return boxes + np.concatenate([half, -half]) * spread


def _precision_sums(labels: Indices, scores: Floats, hits: Floats, class_count: int) -> Floats:
    """Return, for each class, the expected sum of the precisions at its hits. That is its AP times its objects."""
    order = np.lexsort((-scores, labels))
    labels, hits = labels[order], hits[order]
    first = np.searchsorted(labels, labels)
    earlier = np.cumsum(hits, axis=0) - hits
    precisions = (1 + earlier - earlier[first]) / (np.arange(len(labels)) - first + 1)[:, None]
    return np.bincount(labels, (hits * precisions).mean(1), class_count).astype(np.float64)
