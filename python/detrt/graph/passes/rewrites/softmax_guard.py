"""Moving PyTorch's guard against NaN out of an attention's core, so that TensorRT can fuse that core.

A softmax gives NaN for a query whose keys are all masked, so PyTorch exports masked attention as
`where(isnan(weights), 0, weights) @ values`. In FP16, TensorRT-RTX takes that for plain attention, and may then fail to
build it. The mask alone says which queries have no key, so their results can be zeroed after the matmul.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from detrt.graph.analysis.dataflow import trace_back
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import comes_from, display_name
from detrt.graph.rule import RefusalError, Rewrite, Rule


@dataclass(frozen=True)
class _MaskedAttention:
    softmax: gs.Node
    matmul: gs.Node
    scores: gs.Tensor
    mask: gs.Tensor
    """This is added to the scores, and is minus infinity for a key that is hidden."""


class MoveSoftmaxGuard(Rule[gs.Node, _MaskedAttention]):
    name = "softmax guard"
    summary = "guards against NaN moved out of attention"
    needs_predictable_shapes = False

    def find(self, network: Network) -> Iterator[tuple[str, gs.Node]]:
        for node in network.graph.nodes:
            if node.op == "Where" and comes_from(node.inputs[0], "IsNaN") and comes_from(node.inputs[2], "Softmax"):
                yield display_name(node), node

    def check(self, network: Network, site: gs.Node) -> _MaskedAttention:
        softmax, (guarded,) = site.inputs[2].inputs[0], site.outputs
        if [node.op for node in guarded.outputs] != ["MatMul"] or guarded.outputs[0].inputs[0] is not guarded:
            raise RefusalError("its weights do not go straight into one matmul with the values")
        addends = softmax.inputs[0].inputs[0].inputs if comes_from(softmax.inputs[0], "Add") else []
        scores = [tensor for tensor in addends if _comes_from_matmul(tensor)]
        if len(scores) != 1:
            raise RefusalError("its softmax is not of the sum of a matmul and a mask")
        (mask,) = (tensor for tensor in addends if tensor is not scores[0])
        if not network.shapes.of(mask):
            raise RefusalError("what is added to its scores is one number, and not a mask")
        return _MaskedAttention(softmax, guarded.outputs[0], scores[0], mask)

    def rewrite(self, editor: Editor, shapes: TensorShapes, match: _MaskedAttention) -> Rewrite:
        mask, values = match.mask, match.matmul.inputs[1]
        largest = editor.reduce("ReduceMax", mask)
        lowest, zero = (editor.constant(np.array(number, mask.dtype)) for number in (np.finfo(mask.dtype).min, 0))
        has_no_key = editor.add("Less", [largest, lowest], editor.variable(bool))
        unguarded = editor.add("MatMul", [match.softmax.outputs[0], values])
        result = editor.add("Where", [has_no_key, zero, unguarded], editor.variable(values.dtype))

        # The proof's mask hides all, some and none of the keys, for one query after another.
        hidden = np.random.default_rng(0).random((3, shapes.of(mask)[-1])) < np.array([[1], [0.5], [0]])
        test_values = {mask.name: np.where(hidden, -np.inf, 0)}
        return Rewrite([(match.matmul.outputs[0], result)], [match.scores, mask, values], test_values)


def _comes_from_matmul(tensor: gs.Tensor) -> bool:
    """The scores may be scaled after their matmul."""
    return any(comes_from(earlier, "MatMul") for earlier in trace_back([tensor], {"Cast", "Div", "Mul"}))
