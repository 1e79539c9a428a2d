"""After a graph has failed its check: the first tensor that goes wrong.

Many tensors are off in a sound FP16 graph, and later layers do not mind. So the search goes back from the outputs, and
only through tensors that are off too. A tensor is off if it differs from the original's of the same name by far more
than dithering the original's weights changes it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from detrt.errors import RunError
from detrt.graph.analysis.dataflow import ancestors
from detrt.graph.analysis.taps import watch
from detrt.graph.editor import is_generated_name
from detrt.graph.network import Network
from detrt.graph.nodes import SHAPE_OPS, is_float, is_sequence, operands
from detrt.parity.graph_runner import Arithmetic, graph_in_fp32
from detrt.parity.reference import Reference
from detrt.parity.selection import find_selection, pin
from detrt.tensors import Arrays, smallest_batch

_LEAST_ERROR = 5e-3
_NOISE_FACTOR = 4
"""A tensor is wrong if its relative RMS error is above the least error, and above its noise times this."""
_LEAST_LOST_TOKENS = 0.05
_NO_EVIDENCE = 0.5
"""A tensor with a limit this high says nothing. Rounding reorders the rows of a ranked list, for one."""


@dataclass(frozen=True)
class Culprit:
    tensor: str
    operator: str
    error: float
    limit: float
    only_when_rounded: bool

    def __str__(self) -> str:
        how = f"is off by {self.error:.1%} (limit {self.limit:.1%})" if np.isfinite(self.error) else "holds NaN or inf"
        when = " in FP16, and not in FP32" if self.only_when_rounded else ""
        return f"The first tensor that goes wrong is {self.tensor}, from {self.operator}: it {how}{when}."


@dataclass(frozen=True)
class _Trace:
    samples: Arrays
    """These are some elements of each float tensor."""
    selection: NDArray[Any] | None
    """These are the tokens that the graph would have selected as its queries."""


class _Tracer:
    """Runs graphs on one image, all with the queries that the first of them selects."""

    def __init__(self, reference: Reference, images: list[int]) -> None:
        self._reference, self._images = reference, images
        self._tokens: NDArray[Any] | None = None

    def trace(self, network: Network, arithmetic: Arithmetic) -> _Trace:
        samples = self._reference.samples_for(
            network.inputs, network.conventions.in_graph if network.conventions else None
        )
        graph, names = graph_in_fp32(network, arithmetic), network.graph.tensors()
        tensors = [t for node in graph.nodes for t in node.outputs if t.name in names]
        watched = [tensor for tensor in tensors if is_float(tensor) and not is_sequence(tensor)]
        if (indices := find_selection(graph)) is None:
            return _Trace(watch(graph, watched, "sample", network.functions)(samples.feeds(self._images)), None)
        if self._tokens is not None:
            pin(graph, indices, self._tokens)
        results = watch(graph, [*watched, indices], "sample", network.functions)(samples.feeds(self._images))
        tokens = results.pop(indices.name)
        if len(tokens) % len(self._images):
            return _Trace(results, None)
        tokens = tokens.reshape(len(self._images), -1)
        self._tokens = tokens if self._tokens is None else self._tokens
        return _Trace(results, tokens)


def find_culprit(
    network: Network, original: Callable[[], Network] | None, reference: Reference, image: int
) -> Culprit | None:
    """Without the `original`, only a fault that rounding causes can be found."""
    baseline = original() if original else network
    tracer = _Tracer(reference, [image] * max(smallest_batch(side.inputs) for side in (network, baseline)))
    try:
        expected, noise = tracer.trace(baseline, "exact"), tracer.trace(baseline, "dithered")
        trials: list[Arithmetic] = ["exact"] if original else []
        for arithmetic in [*trials, "rounded"] if network.float_precision == "fp16" else trials:
            errors = _errors(expected, tracer.trace(network, arithmetic), noise, find_selection(network.graph))
            if (tensor := _first_wrong(network.graph, errors)) is not None:
                operator = _operator(tensor)
                return Culprit(tensor.name, operator, *errors[tensor.name], only_when_rounded=arithmetic == "rounded")
    except RunError:
        pass
    return None


def _errors(
    expected: _Trace, actual: _Trace, noise: _Trace, indices: gs.Tensor | None
) -> dict[str, tuple[float, float]]:
    """Return the error and the limit of each tensor that can be compared."""
    errors = {}
    for name, sample in expected.samples.items():
        others = actual.samples.get(name), noise.samples[name]
        if not is_generated_name(name) and all(other is not None and other.shape == sample.shape for other in others):
            error, sound = _relative_error(sample, actual.samples[name]), _relative_error(sample, noise.samples[name])
            errors[name] = error, max(_LEAST_ERROR, _NOISE_FACTOR * sound)
    if indices is not None and expected.selection is not None and not is_generated_name(indices.name):
        error, sound = (
            1 - float(np.isin(expected.selection[0], t.selection[0]).mean())
            for t in (actual, noise)
            if t.selection is not None
        )
        errors[indices.name] = error, max(_LEAST_LOST_TOKENS, _NOISE_FACTOR * sound)
    return {name: (error, limit) for name, (error, limit) in errors.items() if limit < _NO_EVIDENCE or error == np.inf}


def _relative_error(expected: NDArray[Any], actual: NDArray[Any]) -> float:
    """Padding is left out: elements that are infinite in the original, or too large for anything but a mask."""
    is_value = np.abs(expected) < 1e30
    expected, actual = expected[is_value].astype(np.float64), actual[is_value].astype(np.float64)
    if not np.isfinite(actual).all():
        return np.inf
    error = np.linalg.norm(actual - expected)
    return float(error and error / max(np.linalg.norm(expected), error))


def _first_wrong(graph: gs.Graph, errors: dict[str, tuple[float, float]]) -> gs.Tensor | None:
    """Go back from the outputs and the selection, through every tensor that is not clearly right."""
    starts = [*graph.outputs, *([indices] if (indices := find_selection(graph)) is not None else [])]
    outputs = {tensor.name for tensor in graph.outputs}

    def is_right(tensor: gs.Tensor) -> bool:
        return (
            tensor.name in errors
            and tensor.name not in outputs
            and 2 * errors[tensor.name][0] <= errors[tensor.name][1]
        )

    def follow(node: gs.Node) -> list[gs.Tensor]:
        return [] if node.op in SHAPE_OPS else [tensor for tensor in operands(node) if not is_right(tensor)]

    suspects = {tensor.name for tensor in ancestors([t for t in starts if not is_right(t)], follow)}
    wrong = {name for name, (error, limit) in errors.items() if name in suspects and not error <= limit}
    return next((tensor for node in graph.nodes for tensor in node.outputs if tensor.name in wrong), None)


def _operator(tensor: gs.Tensor) -> str:
    """Name the operator that computes a tensor. A cast that detrt added after it is not what the user wrote."""
    node = tensor.inputs[0]
    if node.op == "Cast" and is_generated_name(node.name) and node.inputs[0].inputs:
        node = node.inputs[0].inputs[0]
    return str(node.op)
