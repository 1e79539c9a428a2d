"""Writing FP16 into a graph, for a strongly typed build.

Products run in FP16, and so do the simple operators after them. Boxes, sampling locations, norms and whatever else
is not known to be safe stay FP32.
"""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from detrt.graph.editor import Editor
from detrt.graph.flow import MOVERS, SHAPE_READERS, cone, downstream, is_sequence, producer
from detrt.graph.operator import DOMAIN, GEOMETRY_INPUT
from detrt.graph.subgraph import cut
from detrt.graph.widening import widen
from detrt.options import Precision

_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", *GEOMETRY_INPUT})
_FOLLOWERS = (MOVERS - {"Cast"}) | frozenset(
    {"Add", "AveragePool", "BatchNormalization", "Clip", "Div", "Erf", "GatherElements", "GatherND", "Gelu"}
    | {"HardSigmoid", "HardSwish", "LeakyRelu", "MaxPool", "Mul", "Pad", "Relu", "Resize", "Sigmoid", "Softmax"}
    | {"Tanh", "Where"}
)
"""Operators that are FP16 where all their data already is."""
_QUANTIZERS = frozenset({"QuantizeLinear", "DequantizeLinear"})
_HALF = np.finfo(np.float16)


def precision_of(model: onnx.ModelProto) -> Precision:
    """FP16 if any weight or cast is."""
    types = [tensor.data_type for tensor in model.graph.initializer]
    types += [attribute.i for node in model.graph.node for attribute in node.attribute if attribute.name == "to"]
    return "fp16" if onnx.TensorProto.FLOAT16 in types else "fp32"


def set_precision(graph: gs.Graph, precision: Precision) -> None:
    """The graph's inputs and outputs keep their types."""
    widen(graph)
    _drop_idle_casts(graph)
    if precision == "fp16":
        _fold_constants(graph)
        _narrow(graph)


def _drop_idle_casts(graph: gs.Graph) -> None:
    editor = Editor(graph)
    outputs = {tensor.name for tensor in graph.outputs}
    for node in graph.nodes:
        idle = node.op == "Cast" and node.inputs[0].dtype == node.outputs[0].dtype == np.float32
        if idle and node.outputs[0].name not in outputs:
            editor.replace(node.outputs[0], node.inputs[0])
    editor.finish()


def _fold_constants(graph: gs.Graph) -> None:
    """Compute the FP32 operands that depend on no input, since their values say whether they fit FP16."""
    kept = [tensor for node in graph.nodes if node.op in _QUANTIZERS | SHAPE_READERS for tensor in node.outputs]
    varying = downstream(graph, [*graph.inputs, *kept, *graph.outputs])
    operands = {t.name: t for node in graph.nodes if node.outputs[0].name in varying for t in node.inputs}
    computed = [t for t in operands.values() if t.name not in varying and t.inputs and t.dtype == np.float32]
    computed = [tensor for tensor in computed if not is_sequence(tensor)]
    editor = Editor(graph)
    if computed and (run := cut(graph, [], computed, {})):
        for tensor, values in zip(computed, run(), strict=True):
            editor.replace(tensor, editor.constant(values))
    editor.finish()


def _typed_alike(node: gs.Node) -> list[int]:
    """The float inputs that share the output's type."""
    indices = range(1 if node.op == "Resize" else len(node.inputs))
    fixed = GEOMETRY_INPUT[node.op] if node.domain == DOMAIN else None
    return [i for i in indices if i != fixed and node.inputs[i].dtype == np.float32]


def _fits(constant: gs.Constant) -> bool:
    """Not too large for FP16, and not an epsilon that it would lose."""
    sizes = np.abs(constant.values)
    largest = sizes.max(initial=0, where=np.isfinite(sizes))
    return bool(largest == 0 or _HALF.smallest_normal <= largest <= _HALF.max)


def _geometry(graph: gs.Graph) -> set[str]:
    """All that lies between the last products and the sampling locations or the graph's outputs."""

    def sources(tensor: gs.Tensor) -> list[gs.Tensor]:
        node = producer(tensor)
        return [] if node is None or node.op in _PRODUCTS else [t for t in node.inputs if t.dtype == np.float32]

    places = [node.inputs[GEOMETRY_INPUT[node.op]] for node in graph.nodes if node.domain == DOMAIN]
    places += [node.inputs[1] for node in graph.nodes if node.op == "GridSample"]
    return {tensor.name for tensor in cone([*places, *graph.outputs], sources)}


def _narrow(graph: gs.Graph) -> None:
    """Each FP16 node gets casts on both sides. Its FP16 readers skip them, and unread casts are cleaned up."""
    editor = Editor(graph)
    geometry = _geometry(graph)
    halves: dict[str, gs.Tensor] = {}

    def runs_in_fp16(node: gs.Node) -> bool:
        operands = [node.inputs[i] for i in _typed_alike(node)]
        data = [tensor for tensor in operands if not isinstance(tensor, gs.Constant)]
        if not data or any(t.dtype != np.float32 or is_sequence(t) for t in node.outputs):
            return False
        if not all(_fits(tensor) for tensor in operands if isinstance(tensor, gs.Constant)):
            return False
        if node.op in _PRODUCTS:
            return not any(source.op in _QUANTIZERS for tensor in data for source in tensor.inputs)
        squares = node.op == "Mul" and node.inputs[0] is node.inputs[1]
        follows = node.op in _FOLLOWERS and all(tensor.name in halves for tensor in data)
        return follows and not squares and not any(tensor.name in geometry for tensor in node.outputs)

    for node in list(graph.nodes):
        if not runs_in_fp16(node):
            continue
        for index in _typed_alike(node):
            tensor = node.inputs[index]
            node.inputs[index] = halves[tensor.name] if tensor.name in halves else editor.cast(tensor, np.float16)
        for tensor in list(node.outputs):
            half = halves[tensor.name] = editor.detach(tensor)
            half.dtype = np.dtype(np.float16)
            editor.cast_into(half, tensor)
    editor.finish()
