"""The resize filters, as tables that say which input pixels make each output pixel, and with what weights."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detrt.conventions import Preprocessing

PILLOW_ONE = 2**22
"""Pillow resizes bytes in fixed point, where this number is a weight of one."""
_CUBIC_SHARPNESS = -0.75
"""OpenCV and PyTorch give the cubic filter this slope at a distance of one pixel, where Pillow gives it -0.5."""


class Taps(NamedTuple):
    """Both are `[taps, output length]`."""

    indices: NDArray[np.intp]
    weights: NDArray[Any]


def is_pillow_filter(preprocessing: Preprocessing) -> bool:
    """Pillow has every filter but the bilinear and the bicubic one without antialiasing."""
    return preprocessing.antialias or preprocessing.resample not in ("bilinear", "bicubic")


def pillow_taps(source: int, target: int, preprocessing: Preprocessing) -> Taps:
    """Read Pillow's own integer weights, by letting it resize a picture that has one bright pixel in each row."""
    impulses = Image.fromarray(np.diag(np.full(source, PILLOW_ONE, np.int32)))
    weights = np.asarray(impulses.resize((target, source), Image.Resampling[preprocessing.resample.upper()]))
    is_used = weights != 0
    first, end = is_used.argmax(0), source - is_used[::-1].argmax(0)
    count = (end - first).max()
    indices = np.minimum(first, source - count) + np.arange(count)[:, None]
    return Taps(indices, np.take_along_axis(weights, indices, 0))


def plain_taps(source: int, target: int, preprocessing: Preprocessing) -> Taps:
    """Weigh the two or four nearest pixels alone, however much the image shrinks, as OpenCV does."""
    is_cubic = preprocessing.resample == "bicubic"
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    neighbours = np.floor(centres) + (np.arange(-1, 3) if is_cubic else np.arange(2))[:, None]
    distances, slope = np.abs(centres - neighbours), _CUBIC_SHARPNESS
    weights = 1 - distances
    if is_cubic:
        near = 1 + distances**2 * ((slope + 2) * distances - slope - 3)
        weights = np.where(distances < 1, near, slope * (distances - 1) * (distances - 2) ** 2)
    return Taps(neighbours.astype(np.intp).clip(0, source - 1), weights.astype(np.float32))


def filter_matrix(source: int, target: int, preprocessing: Preprocessing) -> NDArray[np.float64]:
    """Return the filter as a matrix `[target, source]`, each of whose rows adds up to one."""
    taps = (pillow_taps if is_pillow_filter(preprocessing) else plain_taps)(source, target, preprocessing)
    matrix = np.zeros((target, source))
    np.add.at(matrix, (np.arange(target), taps.indices), taps.weights / taps.weights.sum(0))
    return matrix


def strongest_taps(matrix: NDArray[Any], count: int) -> Taps:
    """Keep the largest weights of each row of such a matrix."""
    indices = np.argsort(-np.abs(matrix), axis=1)[:, :count]
    weights = np.take_along_axis(matrix, indices, 1).T
    return Taps(np.ascontiguousarray(indices.T), np.ascontiguousarray(weights / weights.sum(0), np.float32))
