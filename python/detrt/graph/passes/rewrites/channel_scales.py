"""Folding a batch norm, or any other constant scale and shift of each channel, into the convolution before it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from detrt.graph.analysis.dataflow import only_reader
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import display_name, is_constant
from detrt.graph.passes.rewrites.convolution import Convolution, proven_on_a_small_map, read_convolution, wide_values
from detrt.graph.rule import RefusalError, Rewrite, Rule

_DEFAULT_EPSILON = 1e-5


@dataclass(frozen=True)
class ChannelScale:
    """This turns a feature map into `source * scale + shift`. Each of the two is one number, or one a channel."""

    source: gs.Tensor
    scale: NDArray[Any]
    shift: NDArray[Any]

    def after(self, convolution: Convolution) -> Convolution:
        weight = convolution.weight * self.scale[:, None, None, None]
        return replace(convolution, weight=weight, bias=convolution.bias * self.scale + self.shift)


def read_channel_scale(node: gs.Node | None, channels: int) -> ChannelScale | None:
    """Return None unless the node scales and shifts the channels of a feature map by constants."""
    if node is None or node.op not in ("Add", "BatchNormalization", "Div", "Mul", "Sub"):
        return None
    source, *parameters = sorted(node.inputs, key=is_constant) if node.op in ("Add", "Mul") else node.inputs
    if not all(map(is_constant, parameters)) or len(node.outputs) != 1:
        return None
    values = [wide_values(tensor).ravel() for tensor in parameters]
    if node.op == "BatchNormalization":
        gain, shift, mean, variance = values
        scale = gain / np.sqrt(variance + node.attrs.get("epsilon", _DEFAULT_EPSILON))
        return ChannelScale(source, scale, shift - mean * scale)
    shape, (value,) = tuple(parameters[0].shape), values
    if (1,) * (4 - len(shape)) + shape not in ((1, 1, 1, 1), (1, channels, 1, 1)):
        return None
    one, zero = np.ones_like(value), np.zeros_like(value)
    if node.op == "Div":
        return ChannelScale(source, one / value, zero) if value.all() else None
    return ChannelScale(source, *{"Add": (one, value), "Sub": (one, -value), "Mul": (value, zero)}[node.op])


@dataclass(frozen=True)
class _Folded:
    convolution: Convolution
    result: gs.Tensor


class FoldChannelScales(Rule[gs.Node, _Folded]):
    name = "channel scales"
    summary = "norms and scales folded into convolutions"
    needs_predictable_shapes = False

    def find(self, network: Network) -> Iterator[tuple[str, gs.Node]]:
        for node in network.graph.nodes:
            if (convolution := read_convolution(node)) and any(
                read_channel_scale(reader, len(convolution.weight)) for reader in node.outputs[0].outputs
            ):
                yield display_name(node), node

    def check(self, network: Network, site: gs.Node) -> _Folded:
        convolution, result = read_convolution(site), site.outputs[0]
        assert convolution is not None
        while step := read_channel_scale(only_reader(network.graph, result), len(convolution.weight)):
            convolution, result = step.after(convolution), result.outputs[0].outputs[0]
        if result is site.outputs[0]:
            raise RefusalError("the convolution's result is needed unscaled too")
        return _Folded(convolution, result)

    def rewrite(self, editor: Editor, shapes: TensorShapes, match: _Folded) -> Rewrite:
        convolution = match.convolution
        return proven_on_a_small_map(shapes, [convolution.source], [(match.result, convolution.add_to(editor))])
