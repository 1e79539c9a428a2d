"""The errors of outputs that hold no boxes or scores: masks, keypoints, and outputs of no known meaning."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_HUGE = 1e30
"""Values beyond this are padding, as infinities are."""
_MAX_COLUMNS = 4
"""A last axis up to this long, such as x, y and visibility, holds quantities of different scales."""
_TINY = 1e-6
_MAX_COUNTS = 64
"""An output of up to this many whole numbers holds counts or indices, of which rounding may change one."""
_SPREAD_FLOOR = 0.05
DIFFERING_IMAGES = "share of images that differ"
"""This error is 0 or 1 for an image, and is judged by its mean over all of them."""


def _without_padding(expected: NDArray[Any], actual: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return both with zeros for their padding, and where only one of them had some."""
    sides = [np.asarray(side, np.result_type(side, np.float32)) for side in (expected, actual)]
    ours, theirs = (np.sign(side) * ~(np.abs(side) < _HUGE) for side in sides)
    padded = (ours != 0) | (theirs != 0)
    return np.where(padded, 0, sides[0]), np.where(padded, 0, sides[1]), ours != theirs


def row_errors(expected: NDArray[Any], actual: NDArray[Any]) -> NDArray[np.float64]:
    """Return the error of each detection's mask, keypoints or other values, as a share of their own size.

    Mask logits are mostly background, so the regions above zero are compared too, by their IoU.
    """
    if not expected.size:
        return np.zeros(len(expected))
    has_columns = expected.ndim == 3 and expected.shape[-1] <= _MAX_COLUMNS
    shape = (len(expected), -1, expected.shape[-1] if has_columns else 1)
    ours, theirs, padding_differs = _without_padding(expected.reshape(shape), actual.reshape(shape))
    sizes = np.maximum(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1))
    if has_columns:  # Keypoints are measured against their own spread, which is about the size of their object.
        sizes = np.linalg.norm(ours - ours.mean(1, keepdims=True), axis=1) + _SPREAD_FLOOR * sizes
    # The largest row sets a least size, since a row near zero has no digits to lose.
    errors = (np.linalg.norm(theirs - ours, axis=1) / (sizes + 1e-3 * sizes.max(0) + _TINY)).max(1)
    if expected.ndim >= 3 and not has_columns:
        if expected.dtype.kind == "f":
            ours, theirs = ours > 0, theirs > 0
        overlap_errors = (ours != theirs).sum((1, 2)) / np.maximum(np.logical_or(ours, theirs).sum((1, 2)), 1)
        errors = np.maximum(errors, overlap_errors) if expected.dtype.kind == "f" else overlap_errors
    return np.where(padding_differs.any((1, 2)), np.inf, errors)


def element_errors(expected: NDArray[Any], actual: NDArray[Any], *, varies_in_length: bool) -> dict[str, float]:
    """Return the errors of a whole output of one image, by the words that name each."""
    if expected.shape != actual.shape or not expected.size:
        return {DIFFERING_IMAGES: float(expected.shape != actual.shape)}
    is_float = expected.dtype.kind == "f"
    is_whole = not is_float or (expected.size == 1 and expected.item() % 1 == actual.item() % 1 == 0)
    if is_whole and (varies_in_length or expected.size <= _MAX_COUNTS):
        return {DIFFERING_IMAGES: float((expected != actual).any())}
    if not is_float:
        return {"share of differing elements": float(np.mean(expected != actual))}
    ours, theirs, padding_differs = _without_padding(expected, actual)
    typical = np.sqrt(np.mean(np.square(ours, dtype=np.float64))) + _TINY
    errors = np.abs(theirs - ours)
    relative = np.where(padding_differs, 1, errors / (np.abs(ours) + typical))
    # The quantiles see a fault in an output whose rows follow the queries, of which rounding reorders a few.
    median, high, worst = np.quantile(relative, (0.5, 0.9, 1)).tolist()
    return {
        "relative RMS error": float(np.sqrt(np.mean(np.square(errors, dtype=np.float64))) / typical),
        "median relative error": median,
        "90th percentile of the relative error": high,
        "largest relative error": worst,
    } | ({DIFFERING_IMAGES: 0.0} if varies_in_length else {})
