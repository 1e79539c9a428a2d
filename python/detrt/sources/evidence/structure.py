"""What the first and the last nodes of a graph say about its conventions."""

from collections.abc import Iterable

import onnx_graphsurgeon as gs

from detrt.graph.analysis.dataflow import ancestors, data_tensors
from detrt.graph.nodes import (
    CONVOLUTION_OPS,
    LAYOUT_OPS,
    MATMUL_OPS,
    QUANTIZE_OPS,
    SHAPE_OPS,
    float_inputs,
    is_float,
    producer,
)

_KEEPING_THE_SCALE = LAYOUT_OPS | QUANTIZE_OPS | {"Pad", "Resize"}
_ACTIVATIONS = ("Sigmoid", "Softmax")


def first_convolutions(image: gs.Tensor) -> set[tuple[int, int]] | None:
    """Return the kernel size and the stride of each convolution that reads the image.

    Returns None if anything else computes with the pixels, since the graph may then scale them itself.
    """
    found, tensors = set(), [image]
    while tensors:
        for node in tensors.pop().outputs:
            if node.op == "Conv" and (kernel := node.attrs.get("kernel_shape") or node.inputs[1].shape):
                found.add((kernel[-1], node.attrs.get("strides", [1])[-1]))
            elif node.op in _KEEPING_THE_SCALE:
                tensors += node.outputs
            elif node.op not in SHAPE_OPS:
                return None
    return found


def _post_processing(output: gs.Tensor) -> Iterable[gs.Node]:
    """Return the nodes between an output and the network's last layers, with the activations of those layers."""
    ends = {*MATMUL_OPS, *CONVOLUTION_OPS, *_ACTIVATIONS}
    tensors = ancestors([output], lambda node: [] if node.op in ends else float_inputs(node))
    return filter(None, map(producer, tensors))


def last_activations(output: gs.Tensor) -> list[gs.Tensor]:
    """Return the results of the sigmoids and softmaxes from which an output is picked."""
    return [node.outputs[0] for node in _post_processing(output) if node.op in _ACTIVATIONS]


def constant_factors(graph: gs.Graph, output: gs.Tensor) -> list[gs.Tensor]:
    """Return the factors that an output is multiplied by at the end, of those that do not depend on the inputs."""
    data, products = data_tensors(graph), (node for node in _post_processing(output) if node.op == "Mul")
    return [tensor for node in products for tensor in node.inputs if is_float(tensor) and tensor.name not in data]
