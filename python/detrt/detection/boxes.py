"""From one image's outputs to its final boxes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detrt.conventions import Conventions, Signature
from detrt.detection import signatures
from detrt.detection.feeding import Placement
from detrt.errors import InputError

_LOGIT_MARGIN = 0.01


@dataclass(frozen=True, eq=False)
class Boxes:
    """One image's detections, best first."""

    image: str
    """The file's path, or `image N` for the Nth input."""
    xyxy: NDArray[np.float32] = field(default_factory=lambda: np.empty((0, 4), np.float32))
    """Left, top, right and bottom, in pixels of the upright image."""
    confidence: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    class_id: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    class_name: list[str] = field(default_factory=list)
    error: str | None = None
    """Why the image could not be read."""


def decode(
    image: str,
    outputs: Mapping[str, NDArray[Any]],
    placement: Placement,
    signature: Signature,
    conventions: Conventions,
    threshold: float,
) -> Boxes:
    """As the models' own code does: at most as many boxes as queries, and none is clipped to the image."""
    # A logit of -inf is how some models pad their classes.
    if not all(
        (array < np.inf if name == signature.logits else np.isfinite(array)).all() for name, array in outputs.items()
    ):
        raise InputError(f"the model gives NaN or inf for {image}: compare it with its original, with detrt parity")
    if not (queries := len(next(iter(outputs.values())))):
        return Boxes(image)
    if signature.logits and conventions.scores == "sigmoid" and 0 < threshold < 1:
        # Scoring only the queries that can pass is most of the saving on the host.
        logits = outputs[signature.logits]
        passing = np.flatnonzero(logits > math.log(threshold / (1 - threshold)) - _LOGIT_MARGIN)
        if not passing.size:
            return Boxes(image)
        rows = np.unique(passing // (logits.size // queries))
        outputs = {name: array[rows] for name, array in outputs.items()}
    detections = signatures.read(outputs, signature, placement.rounded, conventions).ranked(queries)
    count = np.count_nonzero(detections.scores > threshold)
    class_id = np.asarray(detections.labels)[:count].astype(np.int64)
    names = conventions.class_names or ()
    return Boxes(
        image,
        (detections.boxes[:count] * (placement.extent * 2)).astype(np.float32),
        detections.scores[:count, 0].astype(np.float32),
        class_id,
        [(names[i] if 0 <= i < len(names) else "") or str(i) for i in class_id.tolist()],
    )
