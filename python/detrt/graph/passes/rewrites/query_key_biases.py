"""Leaving no bias between the matmuls that give an attention's queries and keys, and the attention itself.

TensorRT-RTX adds each such bias in a kernel of its own, and without one it reads the matmul's result in place. The
keys' bias adds the same to all of a query's logits, which the softmax ignores. The queries' bias becomes one more row
of their weights, and the input gets a column of ones to meet it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from detrt.graph.analysis.cost import Work
from detrt.graph.analysis.dataflow import between, only_reader, trace_back
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import comes_from, display_name, is_constant
from detrt.graph.passes.rewrites.linear import ALIGNMENT, Linear, linear_before
from detrt.graph.passes.rewrites.payoff import require_payoff
from detrt.graph.rule import RefusalError, Rewrite, Rule

_SCALING_OPS = frozenset({"Cast", "Div", "Identity", "Mul", "Reshape", "Transpose"})
_TOLERANCE = 1e-3
"""The softmax turns the rounding of a large logit into a larger share of its result."""


@dataclass(frozen=True)
class _Logits:
    softmax: gs.Node
    matmul: gs.Node
    masks: list[gs.Tensor]
    """These are added to the matmul's result."""


@dataclass(frozen=True)
class _Projections:
    logits: _Logits
    queries: Linear
    keys: Linear


class AbsorbQueryAndKeyBiases(Rule[_Logits, _Projections]):
    name = "query and key biases"
    summary = "attention layers freed of their queries' and keys' biases"

    def find(self, network: Network) -> Iterator[tuple[str, _Logits]]:
        for softmax in (node for node in network.graph.nodes if node.op == "Softmax"):
            (total,) = softmax.inputs
            terms = list(total.inputs[0].inputs) if comes_from(total, "Add") else [total]
            for term in terms:
                product = _scaled_from(term)[0]
                if comes_from(product, "MatMul") and not any(map(is_constant, product.inputs[0].inputs)):
                    masks = [other for other in terms if other is not term]
                    yield display_name(softmax), _Logits(softmax, product.inputs[0], masks)

    def check(self, network: Network, site: _Logits) -> _Projections:
        paths = [_scaled_from(tensor) for tensor in site.matmul.inputs]
        queries, keys = (linear_before(network, path[0]) for path in paths)
        if not queries or not keys or not (queries.biases or keys.biases):
            raise RefusalError("its queries and keys do not come straight from linear layers with a bias")
        if queries.source is not keys.source or len(queries.weight) != len(keys.weight):
            raise RefusalError("its queries and keys are computed from different tensors")
        inner = between([path[0] for path in paths] + site.masks, site.softmax.inputs)
        computed = [t for t in inner if not any(t is mask for mask in site.masks) and t.dtype == keys.result.dtype]
        if not all(is_constant(tensor) or only_reader(network.graph, tensor) for tensor in computed):
            raise RefusalError("other nodes read its queries, keys or logits too")
        shapes = network.shapes
        copies = [Work(2 * shapes.size_per_image(layer.result)) for layer in (queries, keys) if layer.biases]
        if queries.biases:
            # At worst the column of ones takes a copy of the input.
            require_payoff(shapes, copies, [Work(2 * shapes.size_per_image(keys.source))])
        return _Projections(site, queries, keys)

    def rewrite(self, editor: Editor, shapes: TensorShapes, match: _Projections) -> Rewrite:
        queries, keys, (weights,) = match.queries, match.keys, match.logits.softmax.outputs
        rows = queries.rows(editor, shapes)
        extra = ALIGNMENT - len(keys.weight) % ALIGNMENT if queries.biases else 0
        if extra:
            rows = editor.add("Pad", [rows, editor.integers([0, 0, 0, 0, 0, extra]), editor.floats(1, rows)])
        substitutes = {}
        for layer in (queries, keys):
            weight = np.pad(layer.weight, ((0, extra), (0, 0)))
            if layer is queries and extra:
                weight[-1] = layer.bias
            product = editor.add("MatMul", [rows, editor.floats(weight, rows)])
            substitutes[layer.result.name] = editor.reshape(product, shapes.reshape_target(layer.result))
        (copy,) = editor.clone_between(substitutes, [weights])
        return Rewrite([(weights, copy)], [keys.source, *match.logits.masks], tolerance=_TOLERANCE)


def _scaled_from(tensor: gs.Tensor) -> list[gs.Tensor]:
    """List the tensors from which this one comes by scaling and changes of layout, earliest first."""
    return [earlier for earlier in trace_back([tensor], _SCALING_OPS) if not is_constant(earlier)] or [tensor]
