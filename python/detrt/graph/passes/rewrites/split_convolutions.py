"""Giving each part of a convolution's result a convolution of its own, where the graph splits the channels.

TensorRT keeps each pixel's channels together, so it must copy the result to split it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx_graphsurgeon as gs

from detrt.graph.analysis.cost import Work
from detrt.graph.analysis.dataflow import is_output, trace_back
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.analysis.subgraph import extract_subgraph
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import comes_from, display_name, is_constant
from detrt.graph.passes.rewrites.convolution import Convolution, proven_on_a_small_map, read_convolution
from detrt.graph.passes.rewrites.payoff import require_payoff
from detrt.graph.rule import RefusalError, Rewrite, Rule

_ACTIVATION_OPS = frozenset({"Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Mul", "Relu", "Sigmoid", "Swish"})
_SPLITTING_OPS = ("Slice", "Split")


@dataclass(frozen=True)
class _Parts:
    path: list[gs.Tensor]
    """These tensors lead from the convolution's result, through its activation, to the one that is split."""
    parts: list[tuple[gs.Tensor, Convolution]]


class SplitConvolutions(Rule[list[gs.Tensor], _Parts]):
    name = "split convolutions"
    summary = "splits moved into convolutions"

    def find(self, network: Network) -> Iterator[tuple[str, list[gs.Tensor]]]:
        split = {node.inputs[0].name: node.inputs[0] for node in network.graph.nodes if node.op in _SPLITTING_OPS}
        for tensor in split.values():
            path = [earlier for earlier in trace_back([tensor], _ACTIVATION_OPS) if not is_constant(earlier)]
            if path and comes_from(path[0], "Conv") and all(_is_activation(later) for later in path[1:]):
                yield display_name(path[0].inputs[0]), path

    def check(self, network: Network, site: list[gs.Tensor]) -> _Parts:
        shapes, whole, names = network.shapes, site[-1], {tensor.name for tensor in site}
        convolution = read_convolution(site[0].inputs[0])
        if not convolution or convolution.groups != 1:
            raise RefusalError("the convolution is grouped or quantized")
        is_private = all(node.outputs[0].name in names for tensor in site[:-1] for node in tensor.outputs)
        only_split = all(node.op in _SPLITTING_OPS for node in whole.outputs)
        if not is_private or not only_split or any(is_output(network.graph, tensor) for tensor in site):
            raise RefusalError("its result is needed whole too")
        results = [tensor for node in whole.outputs for tensor in node.outputs]
        shape = shapes.dynamic(whole)
        keeps_pixels = all(
            shapes.dynamic(part)[:1] + shapes.dynamic(part)[2:] == shape[:1] + shape[2:] for part in results
        )
        run = extract_subgraph(network.graph, [whole], results, shapes.measured)
        if not keeps_pixels or not run or not all(map(network.batch_dependence.has_predictable_shape, results)):
            raise RefusalError("it is not split into fixed ranges of channels")
        # Splitting a map that holds its channels' numbers shows which of them each part gets.
        numbers = np.broadcast_to(np.arange(len(convolution.weight))[:, None, None], shapes.of(whole))
        channels = [part[0, :, 0, 0].astype(int) for part in run(numbers)]
        parts = [replace(convolution, weight=convolution.weight[c], bias=convolution.bias[c]) for c in channels]
        copies = [Work(2 * shapes.size_per_image(result)) for result in results]
        require_payoff(shapes, [convolution.work(shapes, whole), *copies], [part.work(shapes, whole) for part in parts])
        return _Parts(site, list(zip(results, parts, strict=True)))

    def rewrite(self, editor: Editor, shapes: TensorShapes, match: _Parts) -> Rewrite:
        path, activation = match.path, [tensor.inputs[0] for tensor in match.path[1:]]
        replacements = [
            (result, editor.clone(activation, {path[0].name: part.add_to(editor)})[path[-1].name])
            for result, part in match.parts
        ]
        return proven_on_a_small_map(shapes, [match.parts[0][1].source], replacements)


def _is_activation(tensor: gs.Tensor) -> bool:
    return any(node.op in _ACTIVATION_OPS for node in tensor.inputs)
