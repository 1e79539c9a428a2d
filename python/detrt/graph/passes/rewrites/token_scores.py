"""Scoring every token for the query selection without writing the tokens' norm.

RT-DETR projects all 8,400 tokens, normalizes them and scores them, and then keeps 300. With the mean taken out of the
projection's weights, the norm only divides each token by one number, and that division can wait until after the score
head. The scores then come straight from the tokens. A mask that zeroes tokens moves behind it too.
After `RotateTokens`, that one number needs no matmul at all.

`SelectRowsFirst` runs next, and leaves the original projection and norm only the 300 rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from detrt.graph.analysis.cost import Work
from detrt.graph.analysis.dataflow import trace_back
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import MATMUL_OPS, comes_from, display_name, is_constant, is_float, producer
from detrt.graph.passes.rewrites.layer_norm import LayerNorm, layer_norm_before
from detrt.graph.passes.rewrites.linear import Linear, linear_before
from detrt.graph.passes.rewrites.payoff import require_payoff
from detrt.graph.passes.rewrites.recomputing import recompute
from detrt.graph.passes.rewrites.selected_rows import needed_only_for_selected_rows
from detrt.graph.rule import RefusalError, Rewrite, Rule

_NEGLIGIBLE = 1e-6
"""Weights are rounded to FP32, so what is smaller than this share of the largest of its kind is taken for zero."""


@dataclass(frozen=True)
class Ranking:
    """A TopK of each token's best score, and the linear layer that gives the scores."""

    top_k: gs.Node
    head: Linear


@dataclass(frozen=True)
class Scoring:
    projection: Linear
    norm: LayerNorm
    head: Linear
    unmasked: gs.Tensor | None
    """If the projection's input is masked token by token, this is the tensor before the mask."""

    @property
    def centred(self) -> NDArray[np.float64]:
        """These are the weights of a projection whose results have a mean of 0. The last row is its bias."""
        parameters = np.vstack([self.projection.weight, self.projection.bias]).astype(np.float64)
        return np.asarray(parameters - parameters.mean(-1, keepdims=True))


def find_rankings(network: Network) -> Iterator[tuple[str, Ranking]]:
    for node in network.graph.nodes:
        if node.op == "TopK" and comes_from(node.inputs[0], "ReduceMax"):
            scores = node.inputs[0].inputs[0].inputs[0]
            if (head := linear_before(network, scores)) and len(network.shapes.of(scores)) == 3:
                yield display_name(node), Ranking(node, head)


def match_scoring(network: Network, site: Ranking) -> Scoring:
    """Raise `RefusalError` unless the tokens can be scored without their norm, and that pays."""
    shapes, head = network.shapes, site.head
    norm = layer_norm_before(network, head.source)
    projection = linear_before(network, norm.source) if norm else None
    if not norm or not projection or len(projection.bias) != len(head.weight):
        raise RefusalError("the scores do not come from a linear layer, a layer norm and another linear layer")
    if np.float16 in (projection.source.dtype, head.result.dtype):
        raise RefusalError("it computes in FP16, in which a token's variance could overflow")
    to_head = trace_back([head.result], {"Add", "Identity", "Reshape"})
    matmul = next(node for tensor in to_head for node in tensor.inputs if node.op in MATMUL_OPS)
    if norm.source.name not in needed_only_for_selected_rows(network, site.top_k, without=matmul):
        raise RefusalError("the norm is needed for other tokens than the selected ones")
    require_payoff(shapes, *_kernels(shapes, projection, head, shapes.size_per_image(site.top_k.outputs[1])))
    return Scoring(projection, norm, head, _before_mask(shapes, projection))


class ScoreWithoutNorm(Rule[Ranking, Scoring]):
    name = "token scores"
    summary = "norms no longer written for every token"

    def find(self, network: Network) -> Iterator[tuple[str, Ranking]]:
        return find_rankings(network)

    def check(self, network: Network, site: Ranking) -> Scoring:
        return match_scoring(network, site)

    def rewrite(self, editor: Editor, shapes: TensorShapes, match: Scoring) -> Rewrite:
        projection, norm, head, centred = match.projection, match.norm, match.head, match.centred
        tokens = projection.rows(editor, shapes) if match.unmasked is None else match.unmasked

        def layer(op: str, weight: NDArray[Any], bias: NDArray[Any]) -> gs.Tensor:
            product: gs.Tensor = editor.add(op, [tokens, editor.floats(weight, tokens)])
            if match.unmasked is not None:
                (product,) = recompute(editor, [projection.source], {tokens.name: product})
            return editor.add("Add", [product, editor.floats(bias, tokens)])

        weight, bias, epsilon = centred[:-1], centred[-1], norm.epsilon
        if (scales := _lengths_if_orthogonal(weight)) is None:
            projected = layer("MatMul", weight, bias)
        else:
            # Each channel moves the projection along an axis of its own. What is left of the bias lies across them all.
            shifts = weight @ bias / np.where(scales > _NEGLIGIBLE * scales.max(), scales, np.inf)
            to_mean = np.sqrt(len(weight) / len(bias))
            projected = layer("Mul", scales * to_mean, shifts * to_mean)
            epsilon += max(0, bias @ bias - shifts @ shifts) / len(bias)
        variance = editor.reduce("ReduceMean", editor.add("Mul", [projected, projected]))
        deviation = editor.add("Sqrt", [editor.add("Add", [variance, editor.floats(epsilon, tokens)])])

        to_scores = centred * norm.scale @ head.weight
        scores = editor.add("Div", [layer("MatMul", to_scores[:-1], to_scores[-1]), deviation])
        scores = editor.add("Add", [scores, editor.floats(norm.shift @ head.weight + head.bias, tokens)])
        inputs = [projection.source] if match.unmasked is None else list(projection.source.inputs[0].inputs)
        return Rewrite([(head.result, scores)], inputs)


def _lengths_if_orthogonal(weight: NDArray[Any]) -> NDArray[Any] | None:
    """Return the length of each row if all are at right angles to each other, as they are after `RotateTokens`."""
    products = weight @ weight.T
    squares = np.diag(products)
    return np.sqrt(squares) if np.abs(products - np.diag(squares)).max() <= _NEGLIGIBLE * squares.max() else None


def _before_mask(shapes: TensorShapes, projection: Linear) -> gs.Tensor | None:
    """Return the tokens, if the layer's input is those tokens with some of them zeroed or each of them scaled."""
    node, shape = producer(projection.source), shapes.of(projection.source)
    if node is None or node.op not in ("Mul", "Where") or len(shape) != 3 or shape[-1] != len(projection.weight):
        return None
    full = [tensor for tensor in node.inputs if shapes.of(tensor)[-1:] not in ((), (1,))]
    if len(full) != 1 or shapes.of(full[0]) != shape or not is_float(full[0]):
        return None
    fills = [tensor for tensor in node.inputs[1:] if tensor is not full[0]] if node.op == "Where" else []
    return full[0] if all(is_constant(fill) and not fill.values.any() for fill in fills) else None


def _kernels(shapes: TensorShapes, projection: Linear, head: Linear, queries: float) -> tuple[list[Work], list[Work]]:
    """List the kernels before and after. A norm is written in FP32 as well as in FP16, for the nodes that gather it."""
    inputs, (width, classes) = len(projection.weight), head.weight.shape
    tokens = shapes.size_per_image(head.result) / classes

    def matmul(rows: float, inputs: int, outputs: int) -> Work:
        return Work(rows * (inputs + outputs), rows * inputs * outputs, inputs * outputs)

    def norm(rows: float) -> Work:
        return Work(4 * rows * width)

    old = [matmul(tokens, inputs, width), norm(tokens), matmul(tokens, width, classes), Work(tokens * classes)]
    new = [matmul(tokens, inputs, width + classes), Work(tokens * (width + classes))]
    return old, [*new, matmul(queries, inputs, width), norm(queries)]
