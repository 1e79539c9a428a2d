"""Passes that make a user's file fit to compile, or say why it cannot be."""

import numpy as np

from detrt.errors import InputError
from detrt.graph.analysis.shapes import BakedBatchError
from detrt.graph.float_types import convert_to_fp32
from detrt.graph.network import Network
from detrt.graph.nodes import FOREIGN_ATTENTION_OPS, is_onnx_runtime_operator, with_subgraphs
from detrt.graph.passes.foreign.attention import (
    correct_output_shapes,
    expand_attention,
    foreign_attention,
    measurable_copy,
)
from detrt.input_shapes import check_only_batch_is_free, check_shapes
from detrt.progress import Progress
from detrt.shapes import Shapes
from detrt.tensors import batch_input


def narrow_sampling_grids(network: Network) -> None:
    """Compute in FP32 if a sampling grid is FP64, which neither ONNX Runtime nor TensorRT can sample with.

    TorchScript's exporter writes such grids for Deformable DETR and Grounding DINO. PyTorch computed them in FP32.
    """
    grid_positions = {"GridSample": 1} | dict.fromkeys(FOREIGN_ATTENTION_OPS, 3)
    grids = (node.inputs[grid_positions[node.op]] for node in network.graph.nodes if node.op in grid_positions)
    if any(grid.dtype == np.float64 for grid in grids):
        with network.edit():
            convert_to_fp32(network.graph, np.float64)


def refuse_onnx_runtime_operators(network: Network, _progress: Progress) -> None:
    nodes = (node for scope in with_subgraphs(network.graph) for node in scope.nodes)
    if ops := sorted(
        {node.op for node in nodes if is_onnx_runtime_operator(node.domain, node.op, network.graph.opset)}
    ):
        raise InputError(
            f"the file went through ONNX Runtime's optimizer, which wrote operators of its own ({', '.join(ops)}) "
            "that TensorRT does not have: use the file from before that optimizer"
        )


def fix_sizes(network: Network, shapes: Shapes) -> None:
    """Give every dynamic dimension but the batch its size, since an attention node's levels are fixed.

    Other tools' attention nodes are then written in standard operators, which takes their levels' sizes.
    """
    inputs = network.inputs
    check_shapes(inputs, shapes)
    check_only_batch_is_free(inputs, shapes)
    if unsized := [tensor for tensor in network.graph.inputs if None in inputs[tensor.name].shape[1:]]:
        with network.edit():
            for tensor in unsized:
                tensor.shape = [tensor.shape[0], *shapes[tensor.name][1:]]
    if foreign_attention(network):
        measurable = measurable_copy(network)
        fix_baked_batch(measurable, shapes)
        expand_attention(network, measurable)
        fix_baked_batch(network, shapes)
        correct_output_shapes(network)


def fix_baked_batch(network: Network, shapes: Shapes) -> None:
    """Fix the batch at the size in `shapes` if the graph only claims that it is dynamic. One that works is left so."""
    name = batch_input(network.inputs)
    if network.inputs[name].free_batch and name in shapes:
        try:
            _ = network.shapes
        except BakedBatchError:
            fix_batch(network, shapes[name][0])


def fix_batch(network: Network, batch: int) -> None:
    inputs = network.inputs
    with network.edit():
        for tensor in network.graph.inputs:
            if inputs[tensor.name].free_batch:
                tensor.shape = [batch, *tensor.shape[1:]]
