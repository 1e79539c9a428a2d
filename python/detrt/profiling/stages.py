"""Which stage of a detector each node belongs to, judged by how data flows."""

from collections.abc import Callable, Iterable

import onnx_graphsurgeon as gs

from detrt.graph.analysis.dataflow import ancestors, data_tensors, descendants
from detrt.graph.nodes import LAYOUT_OPS, SHAPE_OPS
from detrt.graph.operators import PORTABLE_PREFIX, is_attention
from detrt.profiling.layers import Stage


def _samples(node: gs.Node) -> bool:
    """Tell whether the node is deformable attention or part of it, in any of its three forms."""
    return is_attention(node) or node.op == "GridSample" or any(PORTABLE_PREFIX in t.name for t in node.outputs)


def stages(graph: gs.Graph, *, takes_frames: bool = False) -> dict[str, Stage]:
    """Return the stage of each node that works on data, by its name. An unnamed node gets TensorRT's name for it.

    If the graph `takes_frames`, the nodes before its first convolution or matmul resize them, and have no stage.
    """
    data = data_tensors(graph)
    resized = descendants(graph, graph.inputs, stop={"Conv", "MatMul", "Gemm", *SHAPE_OPS}) if takes_frames else set()

    def data_inputs(node: gs.Node) -> list[gs.Tensor]:
        return [tensor for tensor in node.inputs if tensor.name in data]

    def upstream(tensors: Iterable[gs.Tensor], through: Callable[[gs.Node], bool] = lambda _: True) -> set[str]:
        return {tensor.name for tensor in ancestors(tensors, lambda node: data_inputs(node) if through(node) else [])}

    nodes = [node for node in graph.nodes if data_inputs(node) and node.op not in SHAPE_OPS]
    attention = [node for node in nodes if _samples(node)]
    before_attention = upstream(tensor for node in attention for tensor in data_inputs(node))
    top_k = [node for node in nodes if node.op == "TopK" and any(t.name in before_attention for t in node.outputs)][:1]
    decoder = descendants(graph, [t for node in top_k or attention for t in node.outputs], stop=SHAPE_OPS)
    before_selection = upstream(tensor for node in top_k for tensor in node.inputs[:1])
    before_values = upstream(
        t for node in attention if node.outputs[0].name in decoder for t in data_inputs(node) if t.name not in decoder
    )
    computing_ops = {node.op for node in nodes} - LAYOUT_OPS - {"GatherElements", "GatherND"}
    selected = descendants(graph, [t for node in top_k for t in node.outputs], stop=computing_ops | SHAPE_OPS)

    # A convolutional backbone ends at the projection that leads into the first self-attention.
    first_softmax = [node.inputs[0] for node in nodes if node.op == "Softmax"][:1]
    projected = upstream(first_softmax, through=lambda node: node.op != "Conv")
    projections = [node for node in nodes if node.op == "Conv" and node.outputs[0].name in projected]
    backbone = upstream(node.inputs[0] for node in projections)

    def stage(node: gs.Node) -> Stage:
        outputs = {tensor.name for tensor in node.outputs}
        if _samples(node):
            return "deformable attention"
        if outputs & backbone or "backbone" in (node.name or ""):
            return "backbone"
        if outputs & decoder:
            return "query selection" if outputs & selected else "rest of the decoder"
        if outputs & before_values:
            return "encoder" if outputs & before_selection or not top_k else "rest of the decoder"
        return "query selection" if top_k else "rest of the decoder"

    staged = [node for node in nodes if node.outputs[0].name not in resized]
    return {node.name or f"node_of_{node.outputs[0].name}": stage(node) for node in staged}
