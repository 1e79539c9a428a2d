"""The true AP of the original and of a candidate, on the user's annotated images."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detrt.conventions import Conventions
from detrt.detection.backend import Backend
from detrt.detection.categories import match_classes
from detrt.detection.counting import spread
from detrt.detection.evaluation import collect_detections, open_dataset
from detrt.detection.pipeline import Pipeline
from detrt.errors import InputError
from detrt.files import readable
from detrt.options import CheckOptions
from detrt.parity.candidate import Candidate
from detrt.parity.image_split import ImageSplit
from detrt.parity.results import Scoring
from detrt.parity.runner import Runner, quiet_polygraphy
from detrt.progress import Progress
from detrt.tensors import smallest_batch

_PARTS = 8
"""The standard error of a loss comes from how much it differs among this many parts of the images."""


class _Points(NamedTuple):
    """An AP in points of 100, on all the images and on each part of them."""

    whole: float
    parts: list[float]


class AnnotatedImages:
    """Making it reads the annotations and scores the original, so that a fault in them shows before the build."""

    def __init__(
        self,
        original: Runner,
        conventions: Conventions,
        options: CheckOptions,
        progress: Progress,
        split: ImageSplit | None = None,
    ) -> None:
        """With a `split`, the images that calibration sees are left out."""
        if options.annotations is None or options.images is None:
            raise InputError("--annotations needs --images, the folder of the annotated images")
        conventions.require_known("--annotations")
        self._name, self._conventions, self._progress = readable(options.annotations), conventions, progress
        self._dataset = open_dataset(options.annotations, options.images, progress)
        if split:
            if not (unseen := split.unseen(self._dataset.files)):
                raise InputError(f"calibration takes all the images of {options.annotations}: annotate more of them")
            self._dataset = self._dataset.subset(unseen)
        if options.samples:
            self._dataset = self._dataset.subset(spread(range(len(self._dataset.files)), options.samples))
        with _pipeline(original, smallest_batch(original.inputs), conventions) as pipeline:
            count, truth = pipeline.class_count(), self._dataset.truth
            _, self._categories = match_classes(conventions, count, truth, options.match)
            self._original = self._points(pipeline, "the original")

    def score(self, candidate: Candidate) -> Scoring:
        """An engine runs at its usual batch size, and a graph at its smallest."""
        batch = candidate.batch.min if candidate.graph else candidate.batch.opt
        conventions = replace(self._conventions, signature=candidate.signature or self._conventions.signature)
        if (stored := candidate.stored) and stored.in_graph:
            conventions = replace(conventions, preprocessing=stored.preprocessing, in_graph=stored.in_graph)
        with _pipeline(candidate.runner, batch, conventions) as pipeline:
            points = self._points(pipeline, f"the {candidate.kind}")
        losses = np.subtract(self._original.parts, points.parts)
        # Fewer parts would give too rough a standard error.
        error = float(losses.std(ddof=1) / np.sqrt(_PARTS)) if len(losses) == _PARTS else None
        return Scoring(self._name, len(self._dataset.files), self._original.whole, points.whole, error)

    def _points(self, pipeline: Pipeline, name: str) -> _Points:
        from detrt.detection.scoring import ap_of_parts, score

        detections, truth = pipeline.detect(self._dataset.files, threshold=0), self._dataset.truth
        found = collect_detections(name, detections, self._dataset, self._categories, self._progress)
        whole = score(truth, found, self._progress).metrics["AP"] or 0
        return _Points(100 * whole, [100 * ap for ap in ap_of_parts(truth, found, _PARTS)])


@contextmanager
def _pipeline(runner: Runner, batch: int, conventions: Conventions) -> Iterator[Pipeline]:
    backend = Backend.on_cpu(runner.name, runner.inputs, runner.infer, batch)
    with quiet_polygraphy(), runner, closing(Pipeline(backend, conventions)) as pipeline:
        yield pipeline
