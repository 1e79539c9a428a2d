"""How far a result may be from the original's. docs/checking.md gives the reason for each number."""

from detrt.options import Numerics

DETECTED = 0.25
"""From this score on, a detection counts as one that users would see. Weaker ones are compared too."""
SCORE_BANDS = (0.5, DETECTED, 0.1)
"""These scores part the detections into four bands, strongest first. Rounding disturbs weak ones more."""

Shares = tuple[float, float, float, float]

BOX_SHARES: dict[float, Shares] = {
    0.01: (0.10, 0.25, 0.40, 0.40),
    0.03: (0.015, 0.05, 0.10, 0.15),
    0.1: (0.004, 0.01, 0.02, 0.03),
    0.3: (0.002, 0.003, 0.005, 0.008),
}
"""For each error in 1 - IoU, the share of each band's detections that any model may have above it.

They also hold for masks and keypoints. Sound FP16 stays within them on the trained models.
"""
SCORE_SHARES: dict[float, Shares] = {
    0.1: (0.05, 0.10, 0.10, 0.10),
    0.3: (0.01, 0.015, 0.015, 0.015),
    1.0: (0.002, 0.004, 0.004, 0.004),
}
"""These are the same for each error in the score's logit."""

NOISE_FACTOR = 2.0
"""A model's errors may also be this many times those of its original with dithered weights."""
UNKNOWN_NOISE_FACTOR = 2.0
"""Where that noise was not measured, the shares above are multiplied by this."""
ERROR_SCALE: dict[Numerics, float] = {"fp32": 0.25, "fp16": 1.0, "int8": 1.0}
"""The errors above, and the noise, are multiplied by this for a candidate of each precision."""
ACCEPTED_SCALE = 10.0
"""Where a loss in the boxes and scores is accepted, the other outputs' errors are multiplied by this."""
CHANCE = 1e-5
"""A group of detections fails if so many errors would arise by chance less often than this."""
SHARED_FATE = 0.1
"""The errors of one image's detections go together, with about this correlation, and so count as fewer."""

ELEMENT_LIMITS = {"relative RMS error": 0.01, "largest relative error": 0.1, "share of differing elements": 0.001}
"""These hold in each image, for an output of no known meaning."""
ELEMENT_NOISE_FACTOR = 4.0
"""Such an error may also be this many times the dithered original's, in its worst image."""

DEFAULT_LOSS = 0.5
"""This many AP points may be lost where the loss is judged and the user has set no limit."""

AGREEING = (0.1, 0.5)
"""A report counts a detection as matched within these errors, in 1 - IoU and in the logit."""
ENOUGH_DETECTIONS = 50
ENOUGH_IMAGES = 16
"""A pass is conclusive once the original has that many detections that rounding leaves alone, in this many images."""
