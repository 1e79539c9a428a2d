"""Scoring a detector on annotated images. faster-coco-eval is an extra, so it is imported late."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detrt.detection.annotations import Dataset, check_images, read_annotations
from detrt.detection.boxes import Boxes
from detrt.detection.counting import counted
from detrt.errors import InputError
from detrt.progress import Progress
from detrt.requirements import require_packages

if TYPE_CHECKING:
    from detrt.detection.scoring import Scores


def open_dataset(annotations: Path, images: Path, progress: Progress) -> Dataset:
    """Read the annotations, and make sure that they can be scored on, before any model runs."""
    require_packages("scoring", {"faster_coco_eval": "faster-coco-eval"})
    progress(f"Reading {annotations}")
    dataset = read_annotations(annotations, images)
    check_images(counted(dataset.files, len(dataset.files), "Checking the images", progress), dataset)
    return dataset


def score_detector(
    name: str, detections: Iterable[Boxes], dataset: Dataset, categories: Mapping[int, int], progress: Progress
) -> "Scores":
    """The `detections` are those of the data set's files, in order. `categories` has each class's category."""
    from detrt.detection.scoring import found_rows, score

    rows = []
    for number, boxes in enumerate(counted(detections, len(dataset.files), f"Running {name}", progress)):
        if boxes.error:
            raise InputError(boxes.error)
        rows.append(found_rows(number, boxes, categories))
    return score(dataset.truth, np.concatenate(rows), progress)
