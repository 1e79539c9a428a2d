"""Computing tensors a second time, from substitutes for some of the tensors before them."""

from collections.abc import Mapping, Sequence

import onnx_graphsurgeon as gs

from detrt.graph.analysis.dataflow import ancestors
from detrt.graph.editor import Editor
from detrt.graph.nodes import SHAPE_OPS, producer


def recompute(editor: Editor, results: Sequence[gs.Tensor], substitutes: Mapping[str, gs.Tensor]) -> list[gs.Tensor]:
    """Copy each node that depends on the values of the tensors that `substitutes` names, and return the new results."""
    changed, nodes = set(substitutes), []
    for tensor in ancestors(results, lambda node: [] if node.outputs[0].name in substitutes else node.inputs):
        node = producer(tensor)
        if node is None or tensor.name in changed or node.op in SHAPE_OPS:
            continue
        if any(operand.name in changed for operand in node.inputs):
            changed.update(output.name for output in node.outputs if output.name)
            nodes.append(node)
    copies = editor.clone(nodes, substitutes)
    return [copies[tensor.name] for tensor in results]
