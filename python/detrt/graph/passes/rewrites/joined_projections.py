"""Folding a 1x1 projection through a concatenation into the 1x1 convolutions that read it.

An encoder projects each of the backbone's levels to one width, joins it with an upsampled level, and mixes the two.
The backbone's level can be joined as it is. That pays where it is not much wider than its projection.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx_graphsurgeon as gs

from detrt.graph.analysis.cost import Work
from detrt.graph.analysis.dataflow import is_output, only_reader
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import producer
from detrt.graph.passes.rewrites.convolution import (
    Convolution,
    pixels_per_image,
    pointwise_readers,
    proven_on_a_small_map,
    read_convolution,
)
from detrt.graph.passes.rewrites.payoff import require_payoff
from detrt.graph.rule import RefusalError, Rewrite, Rule


@dataclass(frozen=True)
class _Site:
    concat: gs.Node
    position: int
    """The projection gives the concatenation's input at this position."""
    projection: Convolution


@dataclass(frozen=True)
class _Folded:
    parts: list[gs.Tensor]
    readers: list[tuple[gs.Tensor, Convolution]]
    """Each result is paired with the convolution that gives it from the joined `parts`."""


class FoldJoinedProjections(Rule[_Site, _Folded]):
    name = "joined projections"
    summary = "projections folded through a concatenation"
    needs_predictable_shapes = False

    def find(self, network: Network) -> Iterator[tuple[str, _Site]]:
        for node in network.graph.nodes:
            for position, part in (
                enumerate(node.inputs) if node.op == "Concat" and node.attrs["axis"] in (1, -3) else ()
            ):
                if (projection := read_convolution(producer(part))) and projection.is_pointwise:
                    yield projection.name, _Site(node, position, projection)

    def check(self, network: Network, site: _Site) -> _Folded:
        shapes, projection, parts, (joined,) = (
            network.shapes,
            site.projection,
            list(site.concat.inputs),
            site.concat.outputs,
        )
        if not only_reader(network.graph, parts[site.position]):
            raise RefusalError("other nodes read the projection too")
        readers = pointwise_readers(joined)
        if len(readers) < len(joined.outputs) or is_output(network.graph, joined):
            raise RefusalError("not only plain 1x1 convolutions read the concatenation")
        start = sum(shapes.of(part)[1] for part in parts[: site.position])
        folded = []
        for reader in readers:
            before, own, after = np.split(reader.weight, [start, start + len(projection.weight)], axis=1)
            chained = projection.followed_by(replace(reader, weight=own))
            folded.append(replace(reader, weight=np.hstack([before, chained.weight, after]), bias=chained.bias))

        def kernels(layers: list[Convolution]) -> list[Work]:
            joining = Work(2 * pixels_per_image(shapes, joined) * layers[0].weight.shape[1])
            return [joining, *(layer.work(shapes, joined) for layer in layers)]

        require_payoff(shapes, [projection.work(shapes, joined), *kernels(readers)], kernels(folded))
        parts[site.position] = projection.source
        return _Folded(parts, list(zip((node.outputs[0] for node in joined.outputs), folded, strict=True)))

    def rewrite(self, editor: Editor, shapes: TensorShapes, match: _Folded) -> Rewrite:
        joined = editor.add("Concat", match.parts, axis=1)
        replacements = [(result, replace(layer, source=joined).add_to(editor)) for result, layer in match.readers]
        return proven_on_a_small_map(shapes, match.parts, replacements)
