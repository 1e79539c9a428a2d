"""Multiplying a 1x1 convolution into the convolution or the average pooling before it, when nothing lies between."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx_graphsurgeon as gs

from detrt.graph.analysis.cost import Work
from detrt.graph.analysis.dataflow import is_output
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import display_name
from detrt.graph.passes.rewrites.convolution import (
    Convolution,
    pointwise_readers,
    proven_on_a_small_map,
    read_convolution,
)
from detrt.graph.passes.rewrites.payoff import require_payoff
from detrt.graph.rule import RefusalError, Rewrite, Rule

_Layers = list[tuple[gs.Tensor, Convolution]]
"""Each result is paired with the one convolution that gives it."""


class ChainConvolutions(Rule[gs.Node, _Layers]):
    name = "chained convolutions"
    summary = "projections and poolings folded into convolutions"
    needs_predictable_shapes = False

    def find(self, network: Network) -> Iterator[tuple[str, gs.Node]]:
        for node in network.graph.nodes:
            if node.op in ("AveragePool", "Conv") and pointwise_readers(node.outputs[0]):
                yield display_name(node), node

    def check(self, network: Network, site: gs.Node) -> _Layers:
        shapes, (between,) = network.shapes, site.outputs
        readers = pointwise_readers(between)
        if len(readers) < len(between.outputs) or is_output(network.graph, between):
            raise RefusalError("not only plain 1x1 convolutions read its result")
        if site.op == "AveragePool":
            chained = [_after_pooling(shapes, site, reader) for reader in readers]
            first_work = Work(shapes.size_per_image(site.inputs[0]) + shapes.size_per_image(between))
        elif (first := read_convolution(site)) and first.groups == 1:
            chained, first_work = [first.followed_by(reader) for reader in readers], first.work(shapes, between)
        else:
            raise RefusalError("it is grouped or quantized")
        old, new = ([layer.work(shapes, between) for layer in layers] for layers in (readers, chained))
        require_payoff(shapes, [first_work, *old], new)
        return list(zip((node.outputs[0] for node in between.outputs), chained, strict=True))

    def rewrite(self, editor: Editor, shapes: TensorShapes, match: _Layers) -> Rewrite:
        replacements = [(result, chained.add_to(editor)) for result, chained in match]
        return proven_on_a_small_map(shapes, [match[0][1].source], replacements)


def _after_pooling(shapes: TensorShapes, pool: gs.Node, second: Convolution) -> Convolution:
    """Return the convolution that spreads each of the second one's weights evenly over the pooling's window."""
    window, strides = pool.attrs["kernel_shape"], tuple(pool.attrs.get("strides", (1, 1)))
    pads = tuple(pool.attrs.get("pads", (0, 0, 0, 0)))
    padded = np.add(shapes.of(pool.inputs[0])[2:], pads[:2]) + pads[2:]
    has_whole_windows = np.array_equal(shapes.of(pool.outputs[0])[2:], (padded - window) // strides + 1)
    if not has_whole_windows or (any(pads) and not pool.attrs.get("count_include_pad")):
        raise RefusalError("it averages fewer pixels at the edge")
    weight = np.tile(second.weight / math.prod(window), (1, 1, *window))
    return replace(second, source=pool.inputs[0], weight=weight, strides=strides, pads=pads)
