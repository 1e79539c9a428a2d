"""Parting the user's images into those that INT8 is calibrated on and those on which its loss is judged."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detrt.detection.counting import spread
from detrt.detection.images import read_image
from detrt.errors import InputError
from detrt.options import CheckOptions
from detrt.parity.limits import ENOUGH_IMAGES
from detrt.parity.sampling import DEFAULT_COUNT, image_files

LEAST_IMAGES = ENOUGH_IMAGES * 3 // 2
"""A third of the images calibrate, and the rest must be enough for a conclusive check."""

_MOST_CALIBRATION_IMAGES = 32
_THUMBNAIL = (32, 32)
_SAME_WITHIN = 24
"""Two images are copies if their thumbnails agree within this many grey levels, as after resizing or saving again.

Different photographs are over 100 apart.
"""
_NOISE_CONTRAST = 1.8
"""In noise, the squared difference of neighbouring pixels is twice the variance. In a picture it is far less."""

_Thumbnail = NDArray[np.int16]


@dataclass(frozen=True)
class ImageSplit:
    calibration: list[Path]
    judged: list[Path]
    bits: int | None

    def unseen(self, files: Iterable[Path]) -> list[int]:
        """Return the numbers of those files that are neither a calibration image nor a copy of one."""
        seen = [_thumbnail(read_image(file, bits=self.bits)) for file in self.calibration]
        return [n for n, file in enumerate(files) if not _is_among(_thumbnail(read_image(file, bits=self.bits)), seen)]


def split_images(options: CheckOptions, bits: int | None) -> ImageSplit:
    """Copies count once, and blank pictures and noise do not count. Only as many files are read as are needed."""
    if options.images is None:
        raise InputError(
            f"--precision int8 needs --images, a folder of {LEAST_IMAGES} or more real images like those that the "
            "model will see. Generated pictures would give it the wrong ranges"
        )
    files, most_judged = image_files(options), options.samples or DEFAULT_COUNT
    found: dict[Path, _Thumbnail] = {}
    for number in np.random.default_rng(0).permutation(len(files)):
        image = read_image(files[number], bits=bits)
        if _shows_something(image) and not _is_among(thumbnail := _thumbnail(image), found.values()):
            found[files[number]] = thumbnail
        if len(found) == most_judged + _MOST_CALIBRATION_IMAGES:
            break
    if len(found) < LEAST_IMAGES:
        others = f" among its {len(files)} files: copies count once, and blank pictures and noise do not count"
        raise InputError(
            f"--precision int8 needs {LEAST_IMAGES} or more different images, some to calibrate on and others to judge "
            f"the loss on, and {options.images} has {len(found)}{others if len(found) < len(files) else ''}"
        )
    judged = spread(sorted(found), min(most_judged, len(found) * 2 // 3))
    return ImageSplit(spread(sorted(found.keys() - judged), _MOST_CALIBRATION_IMAGES), judged, bits)


def _thumbnail(image: Image.Image) -> _Thumbnail:
    return np.asarray(image.resize(_THUMBNAIL, Image.Resampling.BILINEAR), np.int16)


def _is_among(thumbnail: _Thumbnail, others: Iterable[_Thumbnail]) -> bool:
    return any(np.abs(thumbnail - other).max() <= _SAME_WITHIN for other in others)


def _shows_something(image: Image.Image) -> bool:
    grey = np.asarray(image.convert("L"))
    rows = grey[:: 1 + len(grey) // 256].astype(np.float64)
    return bool(rows.shape[1] > 1 and np.square(np.diff(rows)).mean() < _NOISE_CONTRAST * rows.var())
