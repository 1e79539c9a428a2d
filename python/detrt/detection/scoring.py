"""COCO's average precision and recall, by faster-coco-eval."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray

from detrt.detection.annotations import Truth
from detrt.detection.boxes import Boxes
from detrt.detection.counting import counted
from detrt.progress import Progress, silent

METRICS = (
    *("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"),
    *("AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large"),
)


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float | None]
    """From 0 to 1. None where the annotations have no object of that size."""
    by_category: dict[str, float]
    """The AP of each category that has objects."""


def found_rows(image: int, boxes: Boxes, categories: Mapping[int, int]) -> NDArray[np.float64]:
    """Rows of image number, category id, x, y, width, height and score. A class with no category is left out."""
    known = [i for i, class_id in enumerate(boxes.class_id.tolist()) if class_id in categories]
    ids, xyxy = [categories[class_id] for class_id in boxes.class_id[known].tolist()], boxes.xyxy[known].astype(float)
    sizes = xyxy[:, 2:] - xyxy[:, :2]
    return np.column_stack([np.full(len(ids), image), ids, xyxy[:, :2], sizes, boxes.confidence[known]])


def score(truth: Truth, found: NDArray[np.float64], progress: Progress = silent) -> Scores:
    """Each metric is a mean over categories. Taking them in turn spares holding millions of boxes as dictionaries."""
    objects, detections = _by_category(truth.objects), _by_category(found)
    stats = {
        category: _score_category(objects[category], detections.get(category, found[:0]))
        for category in counted(objects, len(objects), "Scoring categories", progress)
    }
    columns = np.array(list(stats.values())).T
    means = [float(column[column >= 0].mean()) if (column >= 0).any() else None for column in columns]
    by_category = {truth.categories[category]: float(row[0]) for category, row in stats.items() if row[0] >= 0}
    return Scores(dict(zip(METRICS, means, strict=True)), by_category)


def ap_of_parts(truth: Truth, found: NDArray[np.float64], count: int) -> list[float]:
    """Deal the images into `count` parts, and return the AP of each part that has objects to find."""
    parts = (
        (replace(truth, objects=truth.objects[truth.objects[:, 0] % count == part]), found[found[:, 0] % count == part])
        for part in range(count)
    )
    return [score(objects, rows).metrics["AP"] or 0 for objects, rows in parts if not objects.objects[:, 7].all()]


def _by_category(rows: NDArray[np.float64]) -> dict[int, NDArray[np.float64]]:
    ordered = rows[np.argsort(rows[:, 1], kind="stable")]
    ids, starts = np.unique(ordered[:, 1], return_index=True)
    return dict(zip(ids.astype(int).tolist(), np.split(ordered, starts[1:]), strict=False))


def _score_category(objects: NDArray[np.float64], found: NDArray[np.float64]) -> NDArray[np.float64]:
    """The metrics, with -1 for those that no object counts towards."""
    images = [{"id": i} for i in np.union1d(objects[:, 0], found[:, 0]).astype(int).tolist()]

    def as_coco(rows: NDArray[np.float64], **columns: NDArray[Any]) -> COCO:
        columns |= {"image_id": rows[:, 0].astype(int), "bbox": rows[:, 2:6], "id": np.arange(len(rows)) + 1}
        values = zip(*(column.tolist() for column in columns.values()), strict=True)
        annotations = [dict(zip(columns, row, strict=True), category_id=1) for row in values]
        return COCO({"images": images, "annotations": annotations, "categories": [{"id": 1}]})

    evaluation = COCOeval_faster(
        as_coco(objects, area=objects[:, 6], iscrowd=objects[:, 7].astype(int)),
        as_coco(found, area=found[:, 4] * found[:, 5], score=found[:, 6]),
        "bbox",
    )
    evaluation.run()
    return np.asarray(evaluation.stats[: len(METRICS)], np.float64)
