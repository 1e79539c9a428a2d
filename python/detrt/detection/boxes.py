"""From one image's outputs to its final boxes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detrt.conventions import Conventions, Signature
from detrt.detection import signatures
from detrt.detection.feeding import Placement
from detrt.detection.masks import CoarseMasks
from detrt.errors import InputError
from detrt.requirements import require_packages

_LOGIT_MARGIN = 0.01


@dataclass(frozen=True, eq=False)
class Boxes:
    """One image's detections, best first."""

    image: str
    """The file's path, a camera's or a stream's name, or `image N` for the Nth input."""
    xyxy: NDArray[np.float32] = field(default_factory=lambda: np.empty((0, 4), np.float32))
    """Left, top, right and bottom, in pixels of the upright image."""
    confidence: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    class_id: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    class_name: list[str] = field(default_factory=list)
    error: str | None = None
    """Why the image could not be read, or why a video gave no more frames."""
    frame: int | None = None
    """For a video, this is the frame's number, from 0. Frames that were dropped count too."""
    time: float | None = None
    """For a video, these are the seconds since its first frame."""
    dropped: int = 0
    """This many frames of a live source have been dropped so far."""
    coarse_masks: CoarseMasks | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.xyxy)

    @cached_property
    def mask(self) -> NDArray[np.bool_] | None:
        """The masks `[N, height, width]`, if the model has any. They take the image's size when first asked for."""
        if (coarse := self.coarse_masks) is None:
            return None
        return np.array(list(coarse), bool).reshape(len(self), *coarse.size[::-1])

    def to_supervision(self) -> Any:
        """Return the same as a `supervision.Detections`, for its trackers, zones and annotators."""
        require_packages("to_supervision", {"supervision": "supervision"})
        from supervision import Detections

        names: dict[str, Any] = {"class_name": np.array(self.class_name, str)}
        return Detections(self.xyxy, self.mask, self.confidence, self.class_id, data=names)


def decode(
    image: str,
    outputs: Mapping[str, NDArray[Any]],
    placement: Placement,
    signature: Signature,
    conventions: Conventions,
    threshold: float,
    masks: NDArray[Any] | None = None,
) -> Boxes:
    """As the models' own code does: at most as many boxes as queries, and none is clipped to the image."""
    # A logit of -inf is how some models pad their classes.
    if not all(
        (array < np.inf if name == signature.logits else np.isfinite(array)).all() for name, array in outputs.items()
    ):
        raise InputError(f"the model gives NaN or inf for {image}: compare it with its original, with detrt parity")
    queries = len(next(iter(outputs.values())))
    rows = np.arange(queries)
    if queries and signature.logits and conventions.scores == "sigmoid" and 0 < threshold < 1:
        # Scoring only the queries that can pass is most of the saving on the host.
        logits = outputs[signature.logits]
        passing = np.flatnonzero(logits > math.log(threshold / (1 - threshold)) - _LOGIT_MARGIN)
        rows = np.unique(passing // (logits.size // queries))
        outputs = {name: array[rows] for name, array in outputs.items()}
    elif queries and signature.labels and signature.scores:
        rows = np.flatnonzero(outputs[signature.scores] >= threshold)
        outputs = {name: array[rows] for name, array in outputs.items()}
    if not rows.size:
        return Boxes(image, coarse_masks=None if masks is None else CoarseMasks.of(masks, rows, placement))
    detections = signatures.read(outputs, signature, placement.rounded, conventions).ranked(queries)
    count = np.count_nonzero(detections.scores > threshold)
    kept = rows[np.asarray(detections.source_rows)[:count]]
    class_id = np.asarray(detections.labels)[:count].astype(np.int64)
    names = conventions.class_names or ()
    return Boxes(
        image,
        (detections.boxes[:count] * (placement.extent * 2)).astype(np.float32),
        detections.scores[:count, 0].astype(np.float32),
        class_id,
        [(names[i] if 0 <= i < len(names) else "") or str(i) for i in class_id.tolist()],
        coarse_masks=None if masks is None else CoarseMasks.of(masks, kept, placement),
    )
