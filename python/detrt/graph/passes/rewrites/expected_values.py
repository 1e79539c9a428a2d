"""Writing a softmax's product with a constant vector as a weighted sum. D-FINE finds each side of a box so.

A matmul is always a kernel of its own. A product and a sum become part of the softmax's kernel.
"""

from collections.abc import Iterator

import onnx_graphsurgeon as gs

from detrt.graph.analysis.dataflow import only_reader
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import comes_from, display_name, is_constant
from detrt.graph.rule import RefusalError, Rewrite, Rule


class SumExpectedValues(Rule[gs.Node, gs.Node]):
    name = "expected values"
    summary = "matmuls with a vector made sums"
    needs_predictable_shapes = False

    def find(self, network: Network) -> Iterator[tuple[str, gs.Node]]:
        for node in network.graph.nodes:
            weighs = node.op == "MatMul" and comes_from(node.inputs[0], "Softmax") and is_constant(node.inputs[1])
            if weighs and tuple(node.inputs[1].shape[1:]) in ((), (1,)):
                yield display_name(node), node

    def check(self, network: Network, site: gs.Node) -> gs.Node:
        if not only_reader(network.graph, site.inputs[0]):
            raise RefusalError("other nodes read the softmax too, so it must be written anyway")
        return site

    def rewrite(self, editor: Editor, shapes: TensorShapes, match: gs.Node) -> Rewrite:
        weights, vector = match.inputs
        terms = editor.add("Mul", [weights, editor.constant(vector.values.ravel())])
        total = editor.reduce("ReduceSum", terms, keepdims=len(vector.shape) == 2)
        return Rewrite([(match.outputs[0], total)], [weights])
