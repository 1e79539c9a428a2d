"""Recognizing a layer norm, as one node or as the separate operators that older opsets need."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from detrt.graph.analysis.dataflow import trace_back
from detrt.graph.network import Network
from detrt.graph.nodes import is_constant

_AVERAGING_OPS = frozenset({"LayerNormalization", "ReduceMean"})
_NORM_OPS = _AVERAGING_OPS | {"Add", "Cast", "Div", "Mul", "Pow", "Reciprocal", "Sqrt", "Sub"}
_LARGE, _SMALL = 2.0**12, 2.0**-9
"""Beside the square of the first any epsilon is nothing, and the square of the second is about the usual epsilon."""


@dataclass(frozen=True)
class LayerNorm:
    """The result is `(source - mean) / sqrt(variance + epsilon) * scale + shift`, along the last axis."""

    source: gs.Tensor
    scale: NDArray[Any]
    shift: NDArray[Any]
    epsilon: float


def layer_norm_before(network: Network, result: gs.Tensor) -> LayerNorm | None:
    """Measure the parameters that the nodes before `result` have if they are a layer norm. A proof must show that."""
    earlier = (tensor for tensor in trace_back([result], _NORM_OPS) if not is_constant(tensor) and tensor is not result)
    source = next((t for t in earlier if any(node.op in _AVERAGING_OPS for node in t.outputs)), None)
    if source is None or (shape := network.shapes.of(source)) != network.shapes.of(result):
        return None
    width = shape[-1]
    # These rows have a mean of 0 and a variance of 1, and none of their elements is 0.
    pattern = np.where(np.arange(width) % 2, 1.0, -1.0)
    if width < 2 or not (run := network.subgraph([source], [result])):
        return None
    pattern = (pattern - pattern.mean()) / pattern.std()
    rows = np.resize(np.outer([0, _LARGE, _SMALL], pattern).astype(np.float32), shape)
    if rows.size < 3 * width:
        return None
    shift, large, small = run(rows)[0].reshape(-1, width)[:3].astype(np.float64)
    scale, shrunk = (large - shift) / pattern, (small - shift) / pattern
    if not (overlap := shrunk @ scale) > 0:
        return None
    # The small row is shrunk by `_SMALL / sqrt(_SMALL**2 + epsilon)`.
    return LayerNorm(source, scale, shift, max(0.0, _SMALL**2 * ((scale @ scale / overlap) ** 2 - 1)))
