"""How much each layer's quantization alone disturbs the features that the rest of the detector reads.

Detections jump when a query is swapped for another, so ranking the layers by them would take many images for each.
Features change smoothly, a few images are enough, and the layers' squared errors roughly add up.
"""

from collections.abc import Sequence

import numpy as np

from detrt.detection.counting import counted
from detrt.graph.analysis.dataflow import ancestors, data_tensors
from detrt.graph.network import Network
from detrt.graph.nodes import operands
from detrt.graph.passes.quantize.calibration import Values, function_of
from detrt.graph.passes.quantize.layers import Layer, value_readers
from detrt.graph.passes.quantize.quantizers import Quantizers
from detrt.progress import Progress
from detrt.tensors import Arrays


def measure_damages(
    network: Network, layers: Sequence[Layer], quantizers: Quantizers, feeds: Sequence[Arrays], progress: Progress
) -> dict[str, float]:
    """Return the features' squared error, as a share of their variance, with each layer alone in INT8."""
    features = feature_tensors(network, layers)
    expected = list(map(function_of(network, features), feeds))
    damages = {}
    for layer in counted(layers, len(layers), "Measuring each layer's sensitivity", progress):
        actual = map(function_of(quantizers.write(network.copy(), [layer]), features), feeds)
        pairs = zip(expected, actual, strict=True)
        damages[layer.name] = float(np.mean([_error(ours[n], theirs[n]) for ours, theirs in pairs for n in features]))
    return damages


def feature_tensors(network: Network, layers: Sequence[Layer]) -> list[str]:
    """Name the layers' results that are read by a node which leads to no other layer."""
    tensors, data = network.graph.tensors(), data_tensors(network.graph)
    results = [tensors[layer.results[0]] for layer in layers]
    trunk = {tensor.name for tensor in ancestors(results, lambda node: [t for t in operands(node) if t.name in data])}
    return [
        tensor.name
        for tensor in results
        if not tensor.outputs or any(node.outputs[0].name not in trunk for node in value_readers(tensor))
    ]


def _error(expected: Values, actual: Values) -> float:
    """Each pixel is measured against its own size, as a norm sees it. A few huge ones would otherwise decide."""
    errors = np.square(actual - expected).sum(1)
    return float((errors / (np.square(expected).sum(1) + errors).clip(1e-30)).mean())
