"""From an RGB image to a model's input: resizing, padding and scaling."""

from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detrt.conventions import Preprocessing
from detrt.detection.filters import Taps, is_pillow_filter, plain_taps

_STRIP_ROWS = 32
"""This many rows are resized at a time, so that their floats stay in the CPU's cache."""


def fitted_size(image: tuple[int, int], size: tuple[int, int], preprocessing: Preprocessing) -> tuple[int, int]:
    """The width and height that an `image` of this width and height takes in an input of height and width `size`."""
    height, width = map(min, size, preprocessing.limit or size)
    if preprocessing.resize == "stretch":
        return width, height
    if preprocessing.edges:
        wanted = size_by_edges(image, *preprocessing.edges)
        if wanted[0] <= width and wanted[1] <= height:
            return wanted
    scale = min(width / image[0], height / image[1])
    return max(1, int(image[0] * scale)), max(1, int(image[1] * scale))


def size_by_edges(image: tuple[int, int], shortest: int, longest: int) -> tuple[int, int]:
    """This rounds as transformers does: the shorter side to the nearest pixel, and the longer one down."""
    short, long = sorted(image)
    exact = min(shortest, longest * short / long)
    if round(exact) == short:
        return image
    sides = max(1, round(exact)), int(exact * long / short)
    return sides if image[0] < image[1] else sides[::-1]


def resize(image: Image.Image, size: tuple[int, int], preprocessing: Preprocessing) -> Image.Image:
    """`size` is a width and a height."""
    if image.size == size:
        return image
    if is_pillow_filter(preprocessing):
        return image.resize(size, Image.Resampling[preprocessing.resample.upper()])
    down, across = plain_taps(image.height, size[1], preprocessing), plain_taps(image.width, size[0], preprocessing)
    return Image.fromarray(apply_taps(np.asarray(image), down, across))


def pixels_of(image: Image.Image, bands: str) -> NDArray[np.uint8]:
    """Return `[height, width, bands]`. Pillow picks out and orders the `bands`, such as "BGR", as it copies them."""
    return np.frombuffer(image.tobytes("raw", bands), np.uint8).reshape(image.height, image.width, -1)


def apply_taps(pixels: NDArray[np.uint8], down: Taps, across: Taps) -> NDArray[np.uint8]:
    """Filter `[height, width, 3]` down its columns and then across its rows, in floats, and round once."""
    height, width, pixels = down.indices.shape[1], across.indices.shape[1], pixels.reshape(len(pixels), -1)
    # A row holds the three channels of each pixel in turn. NumPy is several times as fast without that short axis.
    across = Taps((3 * across.indices[..., None] + np.arange(3)).reshape(-1, 3 * width), across.weights.repeat(3, 1))
    filtered = np.empty((height, 3 * width), np.uint8)
    for rows in (slice(top, top + _STRIP_ROWS) for top in range(0, height, _STRIP_ROWS)):
        strip = _weighted_sum(pixels, Taps(down.indices[:, rows], down.weights[:, rows, None]), axis=0)
        filtered[rows] = np.rint(_weighted_sum(strip, across, axis=1)).clip(0, 255)
    return filtered.reshape(height, width, 3)


def _weighted_sum(pixels: NDArray[Any], taps: Taps, axis: int) -> NDArray[np.float32]:
    terms = (pixels.take(indices, axis, mode="clip") * weights for indices, weights in zip(*taps, strict=True))
    return reduce(iadd, terms)


def mean_and_std(preprocessing: Preprocessing, channels: int) -> NDArray[np.float32]:
    """Return the two for each channel of the input, in its order."""
    values = np.array([preprocessing.mean, preprocessing.std], np.float32)[:, :channels]
    return values[:, ::-1] if preprocessing.channels == "bgr" else values


def preprocess_into(planes: NDArray[Any], image: Image.Image, preprocessing: Preprocessing) -> None:
    """Write an RGB image into `[1 or 3, height, width]`. Integer planes are for a model that scales them itself."""
    size = fitted_size(image.size, (planes.shape[1], planes.shape[2]), preprocessing)
    write_planes(planes, resize(image, size, preprocessing), preprocessing)


def write_planes(planes: NDArray[Any], image: Image.Image, preprocessing: Preprocessing) -> None:
    """Write an image that has been resized into the top left of the planes, and pad the rest."""
    width, height = image.size
    planes[:, height:] = planes[:, :, width:] = 0
    image, bands = (image.convert("L"), "L") if len(planes) == 1 else (image, preprocessing.channels.upper())
    for plane, band, mean, std in zip(
        planes[:, :height, :width], bands, *mean_and_std(preprocessing, len(planes)), strict=True
    ):
        pixels = pixels_of(image, band)[..., 0]
        if planes.dtype.kind != "f":
            plane[...] = pixels
        elif (mean, std) == (0, 1):
            np.multiply(pixels, np.float32(preprocessing.scale), out=plane)
        else:
            np.divide(pixels * np.float32(preprocessing.scale) - mean, std, out=plane)
        del pixels  # Holding two bands makes malloc give pages back and fault them in again, at thrice the time.


def preprocess(image: Image.Image, size: tuple[int, int], preprocessing: Preprocessing) -> NDArray[np.float32]:
    """An RGB image as `[3, height, width]`."""
    planes = np.empty((3, *size), np.float32)
    preprocess_into(planes, image, preprocessing)
    return planes
