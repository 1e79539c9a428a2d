"""Rounding a convolution's weights so that its output changes least, and correcting its bias for what remains.

The weights are rounded one input at a time, and each error is made up for by the weights of the inputs that go together
with that one and are not yet rounded. This is the method of Frantar et al., "GPTQ" (2022).
"""

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from detrt.graph.passes.quantize.calibration import Values
from detrt.graph.passes.quantize.scales import on_grid, scale_for

_BLOCK = 576
"""Errors are made up for within blocks of this many inputs. A larger block would need a larger sample."""
_DAMPING = 0.01
"""This share of the inputs' mean variance is added to each, so that no weight relies on a chance of the sample."""


@dataclass(frozen=True)
class RoundedWeights:
    weights: Values
    """These lie on the grid of their output channel's scale."""
    scales: Values
    bias: Values


def round_weights(conv: gs.Node, windows: Values, input_scale: Values) -> RoundedWeights:
    """The `windows` are a sample of the convolution's input, before it is quantized with the `input_scale`."""
    shape, groups = conv.inputs[1].shape, conv.attrs.get("group", 1)
    weights = conv.inputs[1].values.reshape(groups, shape[0] // groups, -1)
    exact = windows.reshape(len(windows), groups, -1)
    inputs = on_grid(exact, input_scale)
    exact_mean, mean = (array.mean(0, np.float64) for array in (exact, inputs))
    inputs = (inputs - mean.astype(np.float32)).transpose(1, 0, 2)
    scales, rounded = scale_for(np.abs(weights).max(2)), np.empty_like(weights)
    for start in range(0, weights.shape[2], _BLOCK):
        block = np.s_[..., start : start + _BLOCK]
        sample = np.ascontiguousarray(inputs[block])
        rounded[block] = _round_block(weights[block], scales, (sample.transpose(0, 2, 1) @ sample).astype(np.float64))
    shift = (weights @ exact_mean[..., None] - rounded @ mean[..., None]).ravel()
    bias = shift + (conv.inputs[2].values if len(conv.inputs) > 2 else 0)
    return RoundedWeights(rounded.reshape(shape), scales.ravel(), bias.astype(np.float32))


def _round_block(weights: Values, scales: Values, covariance: NDArray[np.float64]) -> Values:
    """The `weights` are `[groups, outputs, inputs]`, and the `covariance` of the inputs `[groups, inputs, inputs]`."""
    variances = covariance.diagonal(axis1=1, axis2=2)
    damping = (_DAMPING * variances.mean(1)).clip(1e-20)[:, None, None] * np.eye(weights.shape[2])
    # The inputs that vary most are rounded first, while many others are left to make up for them.
    order = np.argsort(-variances.sum(0), kind="stable")
    inverse = np.linalg.inv((covariance + damping)[:, order][:, :, order])
    factor = np.linalg.cholesky((inverse + inverse.transpose(0, 2, 1)) / 2)
    shares = (factor / factor.diagonal(axis1=1, axis2=2)[:, None]).astype(np.float32)
    errors, rounded = np.empty_like(weights.transpose(0, 2, 1), order="C"), np.empty_like(weights)
    for done, column in enumerate(order):
        wanted = weights[..., column] - (shares[:, done, None, :done] @ errors[:, :done])[:, 0]
        rounded[..., column] = on_grid(wanted, scales)
        errors[:, done] = wanted - rounded[..., column]
    return rounded
