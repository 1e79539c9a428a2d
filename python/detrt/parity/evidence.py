"""All that was seen while a candidate ran: the errors of its detections and of its other outputs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detrt.parity.elements import DIFFERING_IMAGES
from detrt.parity.pairing import Floats, Indices, Pairs, concatenate

BOXES, SCORES = "boxes", "scores"
"""These are the two measures that every detection has. Any other is named after its output, in quotes."""


class Slot(NamedTuple):
    """Where an image was when it ran. All three count from 0 but the batch size."""

    image: int
    batch: int
    place: int


@dataclass(frozen=True)
class DetectionErrors:
    """A table with a row for each detection of either side, over many images."""

    pairs: Pairs
    slots: Indices
    """These are the image, the batch size and the place of each row, `[rows, 3]`."""
    is_repeat: NDArray[np.bool_]
    """An image that ran again, to fill a batch, shows whether its new place works, and nothing else that is new."""
    errors: dict[str, Floats]
    """An error is infinite where one side lacks the detection, and NaN where it was not measured."""

    @property
    def scores(self) -> Floats:
        return np.maximum(self.pairs.expected_score, self.pairs.actual_score)


class ImageEvidence(NamedTuple):
    slot: Slot
    pairs: Pairs | None
    errors: dict[str, Floats]
    """These have a value for each of the `pairs`, by measure."""
    element_errors: dict[tuple[str, str], float]
    """These are by the output's name and the kind of error."""
    fault: str | None = None
    """This says why the outputs cannot be compared at all."""


@dataclass(frozen=True)
class Evidence:
    """The evidence of several images that are judged together."""

    detections: DetectionErrors | None
    element_errors: dict[tuple[str, str], tuple[float, Slot]]
    """These are the worst of any image, or for `DIFFERING_IMAGES` the mean, and where that image was."""
    faults: dict[str, Slot]
    """Each stands with the first slot that showed it."""
    slots: list[Slot]

    @classmethod
    def of(cls, images: Sequence[ImageEvidence]) -> "Evidence":
        elements = defaultdict(list)
        for image in images:
            for key, error in image.element_errors.items():
                elements[key].append((error, image.slot))
        faults = {image.fault: image.slot for image in reversed(images) if image.fault}
        worst = {key: max(errors) for key, errors in elements.items()}
        for key in (key for key in elements if key[1] == DIFFERING_IMAGES):
            worst[key] = sum(error for error, _ in elements[key]) / len(images), worst[key][1]
        return cls(_detection_errors(images), worst, faults, [image.slot for image in images])


def _detection_errors(images: Sequence[ImageEvidence]) -> DetectionErrors | None:
    tables = [image.pairs for image in images if image.pairs is not None]
    images = [image for image in images if image.pairs is not None]
    if not images:
        return None
    slots, counts = np.array([image.slot for image in images]), [len(table) for table in tables]
    is_repeat = np.ones(len(images), bool)
    is_repeat[np.unique(slots[:, 0], return_index=True)[1]] = False
    errors = {
        measure: np.concatenate(
            [i.errors.get(measure, np.full(n, np.nan)) for i, n in zip(images, counts, strict=True)]
        )
        for measure in dict.fromkeys(measure for image in images for measure in image.errors)
    }
    return DetectionErrors(concatenate(tables), slots.repeat(counts, axis=0), is_repeat.repeat(counts), errors)
