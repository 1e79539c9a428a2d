"""Running a detector on annotated images, for scoring. faster-coco-eval is an extra, so it is imported late."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detrt.detection.annotations import Dataset, check_images, read_annotations
from detrt.detection.boxes import Boxes
from detrt.detection.counting import counted
from detrt.errors import InputError
from detrt.progress import Progress
from detrt.requirements import require_packages


def open_dataset(annotations: Path, images: Path, progress: Progress) -> Dataset:
    """Read the annotations, and make sure that they can be scored on, before any model runs."""
    require_packages("scoring", {"faster_coco_eval": "faster-coco-eval"})
    progress(f"Reading {annotations}")
    dataset = read_annotations(annotations, images)
    check_images(counted(dataset.files, len(dataset.files), "Checking the images", progress), dataset)
    return dataset


def collect_detections(
    name: str, detections: Iterable[Boxes], dataset: Dataset, categories: Mapping[int, int], progress: Progress
) -> NDArray[np.float64]:
    """Return the rows that `scoring.score` takes.

    The `detections` are those of the data set's files, in order. `categories` has each class's category.
    """
    from detrt.detection.scoring import found_rows

    rows = []
    for number, boxes in enumerate(counted(detections, len(dataset.files), f"Running {name}", progress)):
        if boxes.error:
            raise InputError(boxes.error)
        rows.append(found_rows(number, boxes, categories))
    return np.concatenate(rows)
