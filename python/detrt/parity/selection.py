"""The top-k that selects a detector's queries. Rounding changes its choice, so a diagnosis pins it."""

from typing import Any

import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from detrt.graph.analysis.dataflow import descendants
from detrt.graph.editor import Editor
from detrt.graph.nodes import MATMUL_OPS


def find_selection(graph: gs.Graph) -> gs.Variable | None:
    """Return the indices of the one TopK that leads to further matmuls and whose values nothing reads."""
    matmuls = {node.outputs[0].name for node in graph.nodes if node.op in MATMUL_OPS}
    candidates = [
        node.outputs[1]
        for node in graph.nodes
        if node.op == "TopK" and not node.outputs[0].outputs and matmuls & descendants(graph, node.outputs[1:])
    ]
    return candidates[0] if len(candidates) == 1 else None


def pin(graph: gs.Graph, indices: gs.Variable, tokens: NDArray[Any]) -> None:
    """Make the graph go on with these tokens. It still computes its own `indices`, which can be watched."""
    editor = Editor(graph)
    editor.replace(indices, editor.constant(tokens))
