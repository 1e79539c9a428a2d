"""Evening out the ranges of a tensor's channels, which must share one scale in INT8.

A weak channel is multiplied by a factor in the convolutions that write it, and divided by it in those that read it.
That changes no result as long as only operators lie between them for which `f(factor * x) = factor * f(x)`.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from detrt.graph.analysis.dataflow import data_tensors
from detrt.graph.network import Network
from detrt.graph.nodes import SHAPE_OPS, is_constant, operands
from detrt.graph.passes.quantize.calibration import Calibration, Values
from detrt.graph.passes.quantize.layers import is_plain_convolution

_Ids = NDArray[np.intp]

_STRENGTH = 0.75
"""At 1 the activations' ranges would become equal, and at 0 those of the weights that read them."""
_LARGEST_FACTOR = 32.0
"""A channel that the calibration images hardly use may be larger on others, so it is not raised further."""
_COMMON = 0.05
_FEWEST_STEPS = 2
"""A floor that is nearer to zero than this would take too large a stretch."""
_CHANNELWISE_OPS = frozenset({"AveragePool", "GlobalAveragePool", "Identity", "LeakyRelu", "MaxPool", "Relu", "Resize"})


class _Channels:
    """Numbers each channel of each feature map, so that those which must get the same factor have the same number."""

    def __init__(self, network: Network) -> None:
        self._network, self._data = network, data_tensors(network.graph)
        self._ids: dict[str, _Ids] = {}
        self._count = 1  # Number 0 is for the channels that cannot be changed.
        self._links: list[tuple[_Ids, _Ids]] = [(np.zeros(1, np.intp), np.zeros(1, np.intp))]
        self.shifts: list[tuple[gs.Node, int]] = []
        """These inputs are constants that are added to a feature map, and so grow with it."""
        self.convolutions: list[gs.Node] = []
        for tensor in network.graph.inputs:
            self._fix(tensor)
        for node in network.graph.nodes:
            if is_plain_convolution(node) and node.inputs[0].name in self._data:
                self.convolutions.append(node)
                # A tensor between two convolutions has no other node that would number it.
                self._own(node.outputs[0])
            elif node.op not in SHAPE_OPS and not self._follow(node):
                for tensor in (*operands(node), *node.outputs):
                    self._fix(tensor)
        for tensor in network.graph.outputs:
            self._fix(tensor)
        first, second = np.concatenate(self._links, axis=1)
        links = coo_array((np.ones(len(first)), (first, second)), shape=(self._count, self._count))
        self.count, self._labels = connected_components(links, directed=False)
        self.fixed = self._labels[0]

    def of(self, name: str) -> _Ids:
        channels = self._network.shapes.measured[name][1]
        return self._labels[self._ids.get(name, np.zeros(channels, np.intp))]

    def _is_feature_map(self, tensor: gs.Tensor) -> bool:
        shapes = self._network.shapes
        return tensor.name in self._data and shapes.knows(tensor) and len(shapes.of(tensor)) == 4

    def _own(self, tensor: gs.Tensor) -> _Ids:
        if tensor.name not in self._ids:
            self._ids[tensor.name] = self._count + np.arange(self._network.shapes.of(tensor)[1])
            self._count += len(self._ids[tensor.name])
        return self._ids[tensor.name]

    def _fix(self, tensor: gs.Tensor) -> None:
        if self._is_feature_map(tensor):
            self._links.append((self._own(tensor), np.zeros_like(self._own(tensor))))

    def _follow(self, node: gs.Node) -> bool:
        """Link a node's output channels to its input channels, if a factor passes through it."""
        maps = [tensor for tensor in node.inputs if tensor.name in self._data]
        if not maps or not all(map(self._is_feature_map, (*maps, *node.outputs))):
            return False
        sources, results = [self._own(tensor) for tensor in maps], np.concatenate(list(map(self._own, node.outputs)))
        others = [(i, tensor) for i, tensor in enumerate(node.inputs) if tensor.name and tensor.name not in self._data]
        if not all(is_constant(tensor) for _, tensor in others):
            return False
        on_channels = node.attrs.get("axis") in (1, -3)
        if node.op == "Concat" and on_channels and not others:
            sources = [np.concatenate(sources)]
        elif node.op == "Slice" and len(others) >= 3 and others[2][1].values.tolist() in ([1], [-3]):
            start, end, _, *step = (int(tensor.values[0]) for _, tensor in others)
            sources = [sources[0][slice(start, end, *step)]]
        elif node.op == "Pad":
            if any(tensor.values.any() for position, tensor in others if position == 2):
                return False
        elif not (
            node.op in _CHANNELWISE_OPS | {"Add"}
            or (node.op == "Split" and on_channels)
            or (node.op == "Mul" and others)
        ):
            return False
        if any(len(source) != len(results) for source in sources):
            return False
        self._links += [(source, results) for source in sources]
        self.shifts += [(node, position) for position, _ in others if node.op == "Add"]
        return True


def equalize(network: Network, groups: Sequence[Sequence[str]], calibration: Calibration) -> None:
    """Edit the weights, and the `calibration` to match. The tensors of each of the `groups` share a scale."""
    channels = _Channels(network)
    _apply(network, channels, _choose_factors(channels, groups, calibration), calibration)


def align_floors(network: Network, scales: Mapping[str, Values], calibration: Calibration) -> None:
    """Stretch each channel a little, so that its lowest value lies on the grid if that value is common.

    Where a constant is added after a ReLU, as in HGNetv2, half of all elements have that one value and its error.
    """
    channels = _Channels(network)
    factors = np.ones(channels.count, np.float32)
    for name, sample in calibration.tensors.items():
        floors = sample.values.min(0)
        steps = floors / scales[name]
        suits = ((sample.values == floors).mean(0) >= _COMMON) & (np.abs(steps) >= _FEWEST_STEPS)
        factors[channels.of(name)[suits]] = np.rint(steps[suits]) / steps[suits]
    _apply(network, channels, factors, calibration)


def _apply(network: Network, channels: _Channels, factors: Values, calibration: Calibration) -> None:
    factors[channels.fixed] = 1

    def factors_of(tensor: gs.Tensor) -> Values:
        return factors[channels.of(tensor.name)]

    with network.edit(keeps_shapes=True) as editor:
        for conv in channels.convolutions:
            read, written, weights = factors_of(conv.inputs[0]), factors_of(conv.outputs[0]), conv.inputs[1].values
            grouped = _by_group(conv) / read.reshape(-1, 1, weights.shape[1], 1)
            conv.inputs[1] = editor.constant(grouped.reshape(weights.shape) * written[:, None, None, None])
            if len(conv.inputs) > 2:
                conv.inputs[2] = editor.constant(conv.inputs[2].values * written)
            if conv.name in calibration.windows:
                calibration.windows[conv.name] *= read[:, None]
        for node, position in channels.shifts:
            if ((grown := factors_of(node.outputs[0])) != 1).any():
                node.inputs[position] = editor.constant(node.inputs[position].values * grown[None, :, None, None])
        for name, sample in calibration.tensors.items():
            sample.values *= factors[channels.of(name)]
            sample.peaks *= factors[channels.of(name)]


def _by_group(conv: gs.Node) -> Values:
    """Return the weights as `[groups, outputs, inputs, kernel's elements]`."""
    weights = conv.inputs[1].values
    return weights.reshape(conv.attrs.get("group", 1), -1, weights.shape[1], weights[0, 0].size)


def _choose_factors(channels: _Channels, groups: Sequence[Sequence[str]], calibration: Calibration) -> Values:
    """No factor is below 1, and none takes its channel past the largest of a tensor that it is in."""
    ranges, weights = np.zeros(channels.count), np.zeros(channels.count)
    for group in groups:
        largest = max(calibration.tensors[name].peaks.max() for name in group) or 1
        for name in group:
            np.maximum.at(ranges, channels.of(name), calibration.tensors[name].peaks.max(0) / largest)
    for conv in channels.convolutions:
        grouped = np.abs(_by_group(conv))
        # Each output channel has a scale of its own, so a weight counts by its share of the largest there.
        shares = (grouped / grouped.max((2, 3), keepdims=True).clip(1e-30)).max((1, 3)).ravel()
        np.maximum.at(weights, channels.of(conv.inputs[0].name), shares)
    factors = (weights ** (1 - _STRENGTH) / ranges.clip(1e-30) ** _STRENGTH).clip(1, _LARGEST_FACTOR)
    factors[ranges == 0] = 1
    return factors.astype(np.float32)
