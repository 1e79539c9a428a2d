"""Comparing detections as sets, since top-k may put the same queries in another order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from detrt.detection.signatures import Detections
from detrt.options import Precision


@dataclass(frozen=True)
class Tolerances:
    """docs/checking.md gives the reason for each."""

    box: float
    """For a coordinate, as a fraction of the image."""
    logit: float
    score: float
    confident: float = 0.5
    """The score from which a query is a detection."""
    detections_share: float = 0.95
    """The share of detections whose box and scores must agree."""
    queries_share: float = 0.75
    """The share of all queries whose box and logits must agree."""


TOLERANCES: dict[Precision, Tolerances] = {
    "fp32": Tolerances(box=1e-3, logit=0.02, score=0.005),
    "fp16": Tolerances(box=5e-3, logit=0.25, score=0.05),
}


@dataclass(frozen=True)
class Comparison:
    """Some images' results against the original's. It is true if they agree."""

    problems: list[str]
    queries: int = 0
    queries_agreeing: int = 0
    detections: int = 0
    """Matched pairs in which either side is confident."""
    detections_agreeing: int = 0
    median_box_error: float | None = None
    median_logit_error: float | None = None
    worst_box_error: float | None = None
    """Among the detections, as is the worst score error."""
    worst_score_error: float | None = None

    def __bool__(self) -> bool:
        return not self.problems


def compare(expected: Sequence[Detections], actual: Sequence[Detections], limits: Tolerances) -> Comparison:
    """Every query is paired with one of the other side, by optimal assignment."""
    if not expected:
        return Comparison(["nothing was compared"])
    for side, images in (("the original", expected), ("the result", actual)):
        if not all(np.isfinite(a).all() for image in images for a in (image.boxes, image.logits)):
            return Comparison([f"{side} holds NaN or inf"])
    if (wanted := [d.logits.shape for d in expected]) != (found := [d.logits.shape for d in actual]):
        sizes = [f"{len(shapes)} images of {shapes[0] if shapes else 'nothing'}" for shapes in (found, wanted)]
        return Comparison([f"the result has {sizes[0]} queries and classes, and the original {sizes[1]}"])

    box, logit, score, top = np.concatenate([_errors(e, a) for e, a in zip(expected, actual, strict=True)], axis=1)
    confident = top >= limits.confident
    queries = int(((box <= limits.box) & (logit <= limits.logit)).sum())
    detections = int(((box <= limits.box) & (score <= limits.score) & confident).sum())
    problems = [
        f"only {agreeing} of {count} {what} agree, and {share:.0%} must"
        for what, agreeing, count, share in (
            ("detections", detections, int(confident.sum()), limits.detections_share),
            ("queries", queries, len(box), limits.queries_share),
        )
        if not agreeing >= share * count
    ]
    worst = [float(errors[confident].max()) if confident.any() else None for errors in (box, score)]
    medians = float(np.median(box)), float(np.median(logit))
    return Comparison(problems, len(box), queries, int(confident.sum()), detections, *medians, *worst)


def _errors(expected: Detections, actual: Detections) -> np.ndarray:
    """For each pair of queries: the largest box, logit and score errors, and the highest score on either side."""
    boxes = cdist(expected.boxes, actual.boxes, "chebyshev")
    other_class = False if expected.labels is None else expected.labels[:, None] != actual.labels
    scores = np.maximum(cdist(expected.scores, actual.scores, "chebyshev"), other_class)
    logits = np.maximum(cdist(expected.logits, actual.logits, "chebyshev"), other_class)
    # A concave cost keeps close pairs together, rather than spreading one lost query's error over a chain of pairs.
    pairs = linear_sum_assignment(np.sqrt(boxes + scores))
    top = np.maximum(expected.scores.max(1)[pairs[0]], actual.scores.max(1)[pairs[1]])
    return np.stack([boxes[pairs], logits[pairs], scores[pairs], top])
