"""Leaving no bias between the matmuls that give an attention's queries and keys, and the attention itself.

TensorRT-RTX adds each such bias in a kernel of its own, and without one it reads the matmul's result in place. So each
bias becomes one more row of its weights, and the input gets a column of ones to meet it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from detrt.graph.analysis.cost import Work
from detrt.graph.analysis.dataflow import trace_back
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import comes_from, display_name, is_constant
from detrt.graph.passes.rewrites.linear import ALIGNMENT, Linear, linear_before
from detrt.graph.passes.rewrites.payoff import require_payoff
from detrt.graph.rule import RefusalError, Rewrite, Rule

_FREE_OPS = frozenset({"Div", "Identity", "Mul", "Reshape", "Transpose"})
"""An attention kernel scales its operands itself, and reads them in any layout."""


@dataclass(frozen=True)
class _Attention:
    logits: gs.Node
    """This is the matmul of the queries and the keys."""
    softmax: gs.Node


class AbsorbQueryAndKeyBiases(Rule[_Attention, list[Linear]]):
    name = "query and key biases"
    summary = "biases of queries and keys made weights"

    def find(self, network: Network) -> Iterator[tuple[str, _Attention]]:
        for softmax in (node for node in network.graph.nodes if node.op == "Softmax"):
            (logits,) = softmax.inputs
            for term in logits.inputs[0].inputs if comes_from(logits, "Add") else [logits]:
                product = _origin(term)
                if comes_from(product, "MatMul") and not any(map(is_constant, product.inputs[0].inputs)):
                    yield display_name(softmax), _Attention(product.inputs[0], softmax)

    def check(self, network: Network, site: _Attention) -> list[Linear]:
        queries, keys = (linear_before(network, _origin(tensor)) for tensor in site.logits.inputs)
        if not queries or not keys or not queries.biases or not keys.biases:
            raise RefusalError("its queries and keys do not come straight from linear layers with a bias")
        if queries.source is not keys.source or len(queries.weight) != len(keys.weight):
            raise RefusalError("its queries and keys are computed from different tensors")
        # At worst the column of ones takes a copy of the input.
        copies = [Work(2 * network.shapes.size_per_image(tensor)) for tensor in (*site.logits.inputs, keys.source)]
        require_payoff(network.shapes, copies[:2], copies[2:])
        # Values of the same tensor come along, so that it is not written a second time without the ones.
        sums = [node for node in site.softmax.outputs[0].outputs if node.op == "MatMul"]
        layers = [queries, keys, *(linear_before(network, _origin(node.inputs[1])) for node in sums)]
        alike = [layer for layer in layers if layer and layer.source is keys.source]
        return list({layer.result.name: layer for layer in alike if len(layer.weight) == len(keys.weight)}.values())

    def rewrite(self, editor: Editor, shapes: TensorShapes, match: list[Linear]) -> Rewrite:
        rows, extra = match[0].rows(editor, shapes), ALIGNMENT - len(match[0].weight) % ALIGNMENT
        padded = editor.add("Pad", [rows, editor.integers([0, 0, 0, 0, 0, extra]), editor.floats(1, rows)])
        replacements = []
        for layer in match:
            weight = np.vstack([layer.weight, layer.bias, np.zeros((extra - 1, layer.bias.size))])
            product = editor.add("MatMul", [padded, editor.floats(weight, rows)])
            replacements.append((layer.result, editor.reshape(product, shapes.reshape_target(layer.result))))
        return Rewrite(replacements, [match[0].source], count=2)


def _origin(tensor: gs.Tensor) -> gs.Tensor:
    """Return the one tensor of which this one is a scaled or rearranged copy, or else this one."""
    earlier = (each for each in trace_back([tensor], _FREE_OPS) if not is_constant(each))
    origins = [each for each in earlier if not any(node.op in _FREE_OPS for node in each.inputs)]
    return origins[0] if len(origins) == 1 else tensor
