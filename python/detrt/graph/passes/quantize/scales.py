"""INT8's grid, and the scale that puts a tensor on it with the least error."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from detrt.graph.passes.quantize.calibration import Activations, Values

LOWEST, HIGHEST = -128, 127

_FP16 = np.finfo(np.float16)
_SHARES = np.geomspace(1, 0.2, 48)
"""These shares of a tensor's largest magnitude are tried as its range."""
_MOST_VALUES = 2**17
_PEAK_WEIGHT = 4.0
"""A channel's peak in an image stands for this many elements, since its neighbours are large too."""


def scale_for(largest: ArrayLike) -> Values:
    """Return the scales of these ranges. FP16 holds them exactly, so the graph's type does not change them."""
    wanted = np.asarray(largest, np.float32) / HIGHEST
    return np.asarray(wanted.clip(_FP16.smallest_normal / 16, _FP16.max).astype(np.float16), np.float32)


def on_grid(values: Values, scale: Values) -> Values:
    """Compute what a pair of Q/DQ nodes does."""
    return np.rint(values / scale).clip(LOWEST, HIGHEST) * scale


def least_error_scale(tensors: Sequence[Activations]) -> Values:
    """Return the one scale for these tensors that gives the least squared error, from rounding and clipping."""
    scales = scale_for(max(tensor.peaks.max() for tensor in tensors) * _SHARES)
    errors = np.zeros(len(scales))
    for tensor in tensors:
        values = tensor.values[:: 1 + tensor.values.size // _MOST_VALUES]
        for number, scale in enumerate(scales):
            clipped = np.square((tensor.peaks - HIGHEST * scale).clip(0)).mean() * _PEAK_WEIGHT / tensor.places
            errors[number] += np.square(on_grid(values, scale) - values).mean() + clipped
    return np.asarray(scales[errors.argmin()])
