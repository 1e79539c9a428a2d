"""Counting a graph's multiply-adds."""

import math
from collections import Counter

import onnx_graphsurgeon as gs

from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.nodes import CONVOLUTION_OPS, MATMUL_OPS


def node_multiply_adds(node: gs.Node, shapes: TensorShapes) -> int:
    """Count those of a convolution or a matmul for one image. Every other node has none."""
    if node.op not in MATMUL_OPS | CONVOLUTION_OPS:
        return 0
    data, result = node.inputs[0], node.outputs[0]
    if node.op in MATMUL_OPS:
        count = shapes.size(result) * shapes.of(data)[0 if node.attrs.get("transA") else -1]
    else:
        count = shapes.size(result if node.op == "Conv" else data) * math.prod(shapes.of(node.inputs[1])[1:])
    return int(count // shapes.batch)


def multiply_adds(graph: gs.Graph, shapes: TensorShapes) -> Counter[str]:
    """Count those of the convolutions and matmuls for one image, by the type in which they run."""
    counts: Counter[str] = Counter()
    for node in graph.nodes:
        if node.op in MATMUL_OPS | CONVOLUTION_OPS:
            counts[str(node.inputs[0].dtype)] += node_multiply_adds(node, shapes)
    return counts
