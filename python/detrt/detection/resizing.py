"""From an RGB image to a model's input: resizing, padding and scaling."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detrt.conventions import Preprocessing

_CUBIC_SHARPNESS = -0.75
"""OpenCV and PyTorch give the cubic filter this slope at a distance of one pixel, where Pillow gives it -0.5."""


def fitted_size(image: tuple[int, int], size: tuple[int, int], preprocessing: Preprocessing) -> tuple[int, int]:
    """The width and height that an `image` of this width and height takes in an input of height and width `size`."""
    height, width = map(min, size, preprocessing.limit or size)
    if preprocessing.resize == "stretch":
        return width, height
    if preprocessing.edges:
        wanted = _size_by_edges(image, *preprocessing.edges)
        if wanted[0] <= width and wanted[1] <= height:
            return wanted
    scale = min(width / image[0], height / image[1])
    return max(1, int(image[0] * scale)), max(1, int(image[1] * scale))


def _size_by_edges(image: tuple[int, int], shortest: int, longest: int) -> tuple[int, int]:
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
    if preprocessing.antialias or preprocessing.resample not in ("bilinear", "bicubic"):
        return image.resize(size, Image.Resampling[preprocessing.resample.upper()])
    pixels: NDArray[Any] = np.asarray(image)
    for axis, length in enumerate(size[::-1]):
        pixels = _interpolate(pixels, axis, length, cubic=preprocessing.resample == "bicubic")
    return Image.fromarray(np.rint(pixels).clip(0, 255).astype(np.uint8))


def _interpolate(pixels: NDArray[Any], axis: int, length: int, *, cubic: bool) -> NDArray[np.float32]:
    """Resize one axis from the two or four nearest pixels alone. Pillow has no such filter."""
    centres = (np.arange(length) + 0.5) * pixels.shape[axis] / length - 0.5
    neighbours = np.floor(centres) + (np.arange(-1, 3) if cubic else np.arange(2))[:, None]
    distances, slope = np.abs(centres - neighbours), _CUBIC_SHARPNESS
    weights = 1 - distances
    if cubic:
        near = 1 + distances**2 * ((slope + 2) * distances - slope - 3)
        weights = np.where(distances < 1, near, slope * (distances - 1) * (distances - 2) ** 2)
    weights = weights.astype(np.float32).reshape(len(weights), length, *[1] * (pixels.ndim - axis - 1))
    taps = zip(neighbours.astype(np.intp), weights, strict=True)
    return np.asarray(sum(pixels.take(indices, axis, mode="clip") * weight for indices, weight in taps))


def mean_and_std(preprocessing: Preprocessing, channels: int) -> NDArray[np.float32]:
    """Return the two for each channel of the input, in its order."""
    values = np.array([preprocessing.mean, preprocessing.std], np.float32)[:, :channels]
    return values[:, ::-1] if preprocessing.channels == "bgr" else values


def preprocess_into(planes: NDArray[Any], image: Image.Image, preprocessing: Preprocessing) -> None:
    """Write an RGB image into `[1 or 3, height, width]`. Integer planes are for a model that scales them itself."""
    width, height = fitted_size(image.size, (planes.shape[1], planes.shape[2]), preprocessing)
    image = resize(image, (width, height), preprocessing)
    planes[:, height:] = planes[:, :, width:] = 0
    image, bands = (image.convert("L"), "L") if len(planes) == 1 else (image, preprocessing.channels.upper())
    for plane, band, mean, std in zip(
        planes[:, :height, :width], bands, *mean_and_std(preprocessing, len(planes)), strict=True
    ):
        pixels = np.frombuffer(image.tobytes("raw", band), np.uint8).reshape(height, width)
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
