"""Finding how a model wants its pixels scaled. On real images, the right scaling gives the highest scores."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from detrt.conventions import SCALING, SCALINGS, Conventions, Scaling
from detrt.detection.backend import Backend
from detrt.detection.counting import spread
from detrt.detection.images import Source
from detrt.detection.intake import Item, example_images
from detrt.detection.pipeline import Pipeline
from detrt.errors import InputError
from detrt.progress import Progress
from detrt.tensors import is_large

_MOST_IMAGES = 32
_QUICK_RUNS = 18
"""A command that can do without the scaling runs a large input only this often: eight seconds for R18 on two cores."""
_IMAGES_A_ROUND = 2
_LEAST_IMAGES = 8
"""No scaling wins on fewer. One that is far behind drops out sooner, which saves its runs."""
_BEST_SCORES = 5
_LEAST_SCORE = 0.25
"""If the best scores are lower than this, the model finds nothing, and all the scalings tried may be wrong."""
_LEAST_LEAD = 0.03
_STANDARD_ERRORS = 2.5

_Image = TypeVar("_Image")


def measure_scaling(
    backend: Backend, conventions: Conventions, sources: Sequence[Item], progress: Progress, *, is_needed: bool = True
) -> Conventions:
    """Settle an unknown scaling, if one wins by a clear margin. Otherwise the leader becomes the placeholder."""
    if not all(map(conventions.is_unknown, SCALING)):
        return conventions
    if len(images := example_images(sources, _MOST_IMAGES)) < _LEAST_IMAGES:
        return conventions
    progress("Finding the scaling of the pixels")
    most_runs = _QUICK_RUNS if is_large(backend.inputs) and not is_needed else math.inf
    leader, is_sure = choose_scaling(partial(best_scores, backend, conventions), images, most_runs)
    return conventions.with_values("measurement" if is_sure else "unknown", **SCALINGS[leader])


def choose_scaling(
    score: Callable[[Scaling, Sequence[_Image]], Sequence[float]], images: Sequence[_Image], most_runs: float = math.inf
) -> tuple[Scaling, bool]:
    """Score a few images at a time, and return the leader and whether it has won."""
    images, runs = spread(images, _MOST_IMAGES), 0
    rounds = len(images) // _IMAGES_A_ROUND
    scores: dict[Scaling, NDArray[np.float64]] = {name: np.empty(0) for name in SCALINGS}
    for chunk in (images[start::rounds] for start in range(rounds)):
        scores = {name: np.append(earlier, score(name, chunk)) for name, earlier in scores.items()}
        runs += len(scores) * len(chunk)
        leader = max(scores, key=lambda name: scores[name].mean())
        scores = {name: rival for name, rival in scores.items() if not _is_clearly_ahead(scores[leader], rival)}
        has_won = len(scores) == 1 and len(np.unique(scores[leader])) >= _LEAST_IMAGES
        if has_won or runs + len(scores) * len(chunk) > most_runs:
            break
    return leader, bool(has_won and scores[leader].mean() >= _LEAST_SCORE)


def _is_clearly_ahead(leader: NDArray[np.float64], rival: NDArray[np.float64]) -> bool:
    """This is a paired t-test over the images. Copies of one count once, and a few images need a wider lead."""
    leads = np.unique(leader - rival)
    if len(leads) < _IMAGES_A_ROUND:
        return False
    if len(leads) < _LEAST_IMAGES:
        return bool((rival < leader / 3).all() and leader.mean() >= _LEAST_SCORE)
    return bool(leads.mean() >= max(_LEAST_LEAD, _STANDARD_ERRORS * leads.std(ddof=1) / math.sqrt(len(leads))))


def best_scores(backend: Backend, conventions: Conventions, scaling: Scaling, images: Sequence[Source]) -> list[float]:
    """Return the mean of each image's best scores. An image that cannot be read scores 0 under every scaling."""
    tried = conventions.with_values("unknown", **SCALINGS[scaling])
    with closing(Pipeline(backend.borrowed(), tried)) as pipeline:
        try:
            return [float(boxes.confidence[:_BEST_SCORES].sum()) / _BEST_SCORES for boxes in pipeline.detect(images, 0)]
        except InputError:  # Pixels that are far too large can overflow FP16, and some outputs hold no detections.
            return [0.0] * len(images)
