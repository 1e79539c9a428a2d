"""Turning the tokens' channels so that the variance of their projection can be found without a matmul.

`ScoreWithoutNorm` needs the length of each projected token. The singular value decomposition writes the projection
as a rotation, a scale for each channel and another rotation, of which the last changes no length. Where linear layers
alone write and read the tokens, the first can be multiplied into their weights, and only the scales are left. A
rotation magnifies no rounding error, as the projection's inverse would.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from detrt.graph.analysis.dataflow import is_output, trace_back
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import MATMUL_OPS, is_constant, producer
from detrt.graph.passes.rewrites.convolution import Convolution, read_convolution
from detrt.graph.passes.rewrites.recomputing import recompute
from detrt.graph.passes.rewrites.token_scores import Ranking, find_rankings, match_scoring
from detrt.graph.rule import RefusalError, Rewrite, Rule

_JOINING_OPS = frozenset({"Concat", "Flatten", "Identity", "Reshape", "Transpose"})
_MASKING_OPS = frozenset({"Mul", "Where"})


@dataclass(frozen=True)
class _Rotation:
    matrix: NDArray[Any]
    """The new tokens are `tokens @ matrix`."""
    writers: list[tuple[gs.Tensor, Convolution]]
    readers: list[gs.Node]
    masks: list[gs.Tensor]


class RotateTokens(Rule[Ranking, _Rotation]):
    name = "token rotation"
    summary = "token projections reduced to a scale for each channel"

    def find(self, network: Network) -> Iterator[tuple[str, Ranking]]:
        return find_rankings(network)

    def check(self, network: Network, site: Ranking) -> _Rotation:
        try:
            scoring = match_scoring(network, site)
        except RefusalError as refusal:
            raise RefusalError("the tokens are not scored without their norm") from refusal
        tokens = scoring.projection.source if scoring.unmasked is None else scoring.unmasked
        levels = [t for t in trace_back([tokens], _JOINING_OPS) if not any(n.op in _JOINING_OPS for n in t.inputs)]
        width = len(scoring.projection.weight)
        writers = [(level, layer) for level in levels if (layer := read_convolution(producer(level)))]
        if len(writers) < len(levels) or any((len(layer.weight), layer.groups) != (width, 1) for _, layer in writers):
            raise RefusalError("the tokens do not come straight from convolutions")
        readers, masks = _linear_readers(network, levels, width)
        rotation, _, _ = np.linalg.svd(scoring.centred[:-1])
        return _Rotation(rotation, writers, readers, masks)

    def rewrite(self, editor: Editor, shapes: TensorShapes, match: _Rotation) -> Rewrite:
        substitutes: dict[str, gs.Tensor] = {}
        for level, layer in match.writers:
            rotating = replace(layer, weight=match.matrix.T[:, :, None, None], bias=np.zeros_like(layer.bias))
            substitutes[level.name] = layer.followed_by(rotating).add_to(editor)
        copies = recompute(editor, [node.inputs[0] for node in match.readers], substitutes)
        replacements = []
        for node, tokens in zip(match.readers, copies, strict=True):
            weight = node.inputs[1].values
            weight = weight @ match.matrix if node.attrs.get("transB") else match.matrix.T @ weight
            result = editor.add(node.op, [tokens, editor.floats(weight, tokens), *node.inputs[2:]], **node.attrs)
            replacements.append((node.outputs[0], result))
        return Rewrite(replacements, [*(layer.source for _, layer in match.writers), *match.masks], at_batch_one=True)


def _linear_readers(network: Network, levels: list[gs.Tensor], width: int) -> tuple[list[gs.Node], list[gs.Tensor]]:
    """Follow the levels to the matmuls that read them. Return those, and the masks that are applied on the way."""
    reached, readers, masks = {tensor.name for tensor in levels}, [], []
    for node in network.graph.nodes:
        others = [tensor for tensor in node.inputs if tensor.name not in reached]
        if len(others) == len(node.inputs):
            continue
        if node.op in _JOINING_OPS | _MASKING_OPS and not is_output(network.graph, node.outputs[0]):
            reached.add(node.outputs[0].name)
            masks += others if node.op in _MASKING_OPS else []
        elif node.op in MATMUL_OPS and all(map(is_constant, node.inputs[1:])) and _takes_rows_of(node, width):
            readers.append(node)
        else:
            raise RefusalError("not only linear layers read the tokens")
    return readers, masks


def _takes_rows_of(matmul: gs.Node, width: int) -> bool:
    shape = matmul.inputs[1].shape
    return len(shape) == 2 and shape[matmul.attrs.get("transB", 0)] == width
