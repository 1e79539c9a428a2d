"""`detrt eval`."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from detrt.api.detect import Detector
from detrt.detection.categories import match_classes
from detrt.detection.evaluation import collect_detections, open_dataset
from detrt.errors import InputError, out_of_memory_is_named
from detrt.options import ClassMatch, DetectOptions, EvalOptions, validated
from detrt.progress import Progress, silent
from detrt.sources.names import Model


@dataclass(frozen=True)
class ModelScores:
    model: str
    where: str
    assumed: list[str]
    match: ClassMatch
    """How its classes were matched to the categories."""
    metrics: dict[str, float | None]
    """COCO's twelve, from 0 to 1. None where the annotations have no object of that size."""
    by_category: dict[str, float]


@dataclass(frozen=True)
class EvalResult:
    images: int
    objects: int
    models: list[ModelScores]
    difference: dict[str, float | None] | None
    """The second model's metrics less the first's."""


@out_of_memory_is_named
def evaluate(
    models: Model | Sequence[Model],
    annotations: str | os.PathLike[str],
    images: str | os.PathLike[str],
    options: EvalOptions | None = None,
    progress: Progress = silent,
) -> EvalResult:
    """COCO's box AP and AR of one or two models or engines."""
    options = validated(options, EvalOptions)
    models = [models] if isinstance(models, str | os.PathLike) else list(models)
    if len(models) not in (1, 2):
        raise InputError(f"name one model, or two to compare, and not {len(models)}")
    dataset = open_dataset(Path(annotations), Path(images), progress)
    from detrt.detection.scoring import score

    scored = []
    with ExitStack() as opened:
        every_box = DetectOptions(run=options.run, threshold=0)
        detectors = [
            opened.enter_context(Detector(model, every_box, progress, examples=dataset.files)) for model in models
        ]
        matches = [
            match_classes(detector.description, detector.class_count(), dataset.truth, options.match)
            for detector in detectors
        ]
        for model, detector, (rule, categories) in zip(models, detectors, matches, strict=True):
            found = collect_detections(os.fspath(model), detector.stream(dataset.files), dataset, categories, progress)
            scores = score(dataset.truth, found, progress)
            scored.append(
                ModelScores(
                    os.fspath(model), detector.where, detector.assumed, rule, scores.metrics, scores.by_category
                )
            )
    first, last = scored[0].metrics, scored[-1].metrics
    difference = {name: None if (a := first[name]) is None or b is None else b - a for name, b in last.items()}
    return EvalResult(len(dataset.files), len(dataset.truth.objects), scored, difference if len(scored) > 1 else None)
