"""How far a result may be from the original's. docs/checking.md gives the reason for each number."""

from typing import NamedTuple

from detrt.options import Numerics

DETECTED = 0.25
"""From this score on, a detection counts as one that users would see. Weaker ones are compared too."""
CONFIDENT = 0.8
"""From this score on, a detection is so sure that rounding may move it, but does not remove it."""
SCORE_BANDS = (CONFIDENT, 0.5, DETECTED, 0.1)
"""These scores part the detections into five bands, strongest first. Rounding disturbs weak ones more."""


class Rung(NamedTuple):
    """One size of error, and how often any model may have a larger one."""

    error: float
    shares: tuple[float, float, float, float, float]
    """These are the shares of each band's detections."""
    correlation: float
    """Such errors go together within an image, and so count as fewer. One changed query nudges all the others."""


BOX_RUNGS = (
    Rung(0.02, (0.03, 0.05, 0.10, 0.20, 0.25), 0.5),
    Rung(0.05, (0.001, 0.005, 0.02, 0.05, 0.05), 0.4),
    Rung(0.15, (0.0003, 0.002, 0.005, 0.01, 0.01), 0.15),
    Rung(0.4, (0.0002, 0.001, 0.003, 0.005, 0.005), 0.05),
)
"""These errors are in 1 - IoU. They also hold for masks and keypoints."""
SCORE_RUNGS = (
    Rung(0.05, (0.25, 0.30, 0.30, 0.30, 0.30), 0.4),
    Rung(0.15, (0.05, 0.10, 0.10, 0.10, 0.10), 0.4),
    Rung(0.5, (0.005, 0.015, 0.015, 0.015, 0.01), 0.2),
    Rung(1.5, (0.001, 0.004, 0.004, 0.004, 0.003), 0.2),
    Rung(4.0, (0.001, 0.003, 0.003, 0.003, 0.002), 0.1),
)
"""These errors are in the score's logit."""

NOISE_FACTOR = 2.0
"""A model's errors may also be this many times those of its original with dithered weights."""
NOISE_TAIL = 3.0
"""Each of those errors stands for larger ones too, whose chance falls with this power of their size."""
PRIOR_DETECTIONS = 20
"""A small band may show no noise by chance, so each also counts this many detections with the noise of all bands."""
UNKNOWN_NOISE_FACTOR = 4.0
"""Where that noise was not measured, the shares above are multiplied by this."""
VANISHED = (0.7, 0.05)
"""A confident detection has vanished if its box is off by this much in 1 - IoU, or its score falls below this."""
SHAKEN = (0.4, 1.5)
"""Beyond these, in 1 - IoU or the logit, a query counts as replaced. None may vanish unless dithering replaces one."""
ERROR_SCALE: dict[Numerics, float] = {"fp32": 0.25, "fp16": 1.0, "int8": 1.0}
"""The errors above, and the noise, are multiplied by this for a candidate of each precision."""
ACCEPTED_SCALE = 10.0
"""Where a loss in the boxes and scores is accepted, the other outputs' errors are multiplied by this."""
CHANCE = 1e-5
"""A group of detections fails if so many errors would arise by chance less often than this."""
CLASS_CHANCE = 1e-4
"""This holds for a class. A rare one has few detections, and yet counts as much in the AP as a common one."""
IMAGE_CHANCE = 1e-8
"""This holds for one image or one place, of which there are many, and in which several detections may trade scores."""

ELEMENT_LIMITS = {
    "relative RMS error": 0.01,
    "median relative error": 0.005,
    "90th percentile of the relative error": 0.02,
    "largest relative error": 0.1,
    "share of differing elements": 0.001,
}
"""These hold in each image, for an output of no known meaning."""
ELEMENT_NOISE_FACTOR = 4.0
"""Such an error may also be this many times the dithered original's, in its worst image."""
SPARE_IMAGES = 3
MOST_DIFFERING_IMAGES = 0.9
"""A count, or a list's length, may differ in that many images more than its noise allows, up to this share of all."""

DEFAULT_LOSS = 0.5
"""This many AP points may be lost where the loss is judged and the user has set no limit."""
SURE_STANDARD_ERRORS = 2.0
"""A true loss that is this many standard errors below the limit passes, whatever the estimate is."""

AGREEING = (0.1, 0.5)
"""A report counts a detection as matched within these errors, in 1 - IoU and in the logit."""
ENOUGH_DETECTIONS = 50
ENOUGH_IMAGES = 16
"""A pass is conclusive with this many images, and that many steady detections of the original for each view."""
