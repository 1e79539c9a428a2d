"""The kinds of ONNX operator that the passes tell apart, and simple facts about one node or tensor."""

from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from numpy.typing import DTypeLike

from detrt.graph.operators import DOMAIN

SHAPE_OPS = frozenset({"Shape", "Size"})
"""These read the shape of their input and none of its values."""
QUANTIZE_OPS = frozenset({"QuantizeLinear", "DequantizeLinear"})
MATMUL_OPS = frozenset({"Gemm", "MatMul"})
CONVOLUTION_OPS = frozenset({"Conv", "ConvTranspose"})
LAYOUT_OPS = frozenset(
    {"Cast", "Concat", "ConcatFromSequence", "Expand", "Flatten", "Gather", "Identity", "Reshape", "SequenceAt"}
    | {"SequenceConstruct", "Slice", "Split", "SplitToSequence", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
"""These move, copy or convert elements, and compute nothing from them."""
SEQUENCE_PRODUCERS = frozenset(
    {"SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SplitToSequence"}
)
REDUCE_AXES_AS_INPUT_OPSET = 18
"""From this opset on, ReduceMax takes its axes as an input and not as an attribute."""
NVIDIA_PLUGIN = "MultiscaleDeformableAttnPlugin_TRT"
MMDEPLOY_SAMPLER = "grid_sampler"
FOREIGN_ATTENTION_OPS = frozenset({NVIDIA_PLUGIN, "MMCVMultiScaleDeformableAttention"})
FOREIGN_INPUT_COUNTS = dict.fromkeys(FOREIGN_ATTENTION_OPS, 5) | {MMDEPLOY_SAMPLER: 2, "TRTInstanceNormalization": 3}
FOREIGN_OPS = frozenset(FOREIGN_INPUT_COUNTS)
"""Other tools export these for plugins of their own. TensorRT finds a plugin by name alone, so any domain may occur."""
_CONTROL_FLOW_OPS = frozenset({"If", "Loop", "Scan", "SequenceMap"})
_LAYER_NORM_OPSET = 17


def is_onnx_runtime_operator(domain: str | None, op: str, opset: int) -> bool:
    """Tell whether an operator is one of ONNX Runtime's own, which its optimizer writes in place of standard ones.

    It puts a few of them in the standard domain. Its quantizers and its Gelu are not counted: TensorRT reads them.
    """
    if domain:
        return domain.startswith("com.microsoft") and op not in QUANTIZE_OPS | {"Gelu"}
    return op in ("MemcpyFromHost", "MemcpyToHost", "SimplifiedLayerNormalization") or (
        op == "LayerNormalization" and opset < _LAYER_NORM_OPSET
    )


def is_runnable_domain(domain: str | None) -> bool:
    """Tell whether ONNX Runtime has this domain's operators, or is given their definition."""
    return not domain or domain == DOMAIN or domain.startswith(("ai.onnx", "com.microsoft"))


def is_quantized(node: gs.Node) -> bool:
    """Tell whether a node quantizes, dequantizes, or is one of ONNX's operators on quantized tensors."""
    return "QuantizeLinear" in node.op or node.op.startswith(("Dequantize", "QLinear")) or node.op.endswith("Integer")


def producer(tensor: gs.Tensor) -> gs.Node | None:
    return tensor.inputs[0] if tensor.inputs else None


def comes_from(tensor: gs.Tensor, op: str) -> bool:
    return any(node.op == op for node in tensor.inputs)


def numpy_type(dtype: DTypeLike | int) -> np.dtype[Any]:
    """Convert a tensor's `dtype`, in which onnx-graphsurgeon keeps ONNX's code for a type that NumPy lacks."""
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(dtype) if isinstance(dtype, int) else dtype)


def is_constant(tensor: gs.Tensor) -> bool:
    return isinstance(tensor, gs.Constant)


def is_float(tensor: gs.Tensor) -> bool:
    return tensor.dtype in (np.float16, np.float32, np.float64)


def is_sequence(tensor: gs.Tensor) -> bool:
    return any(
        node.op in SEQUENCE_PRODUCERS or (node.op == "Identity" and is_sequence(node.inputs[0]))
        for node in tensor.inputs
    )


def float_inputs(node: gs.Node) -> list[gs.Tensor]:
    return [tensor for tensor in node.inputs if is_float(tensor) or is_sequence(tensor)]


def display_name(node: gs.Node) -> str:
    """Name a node in a report. Some exporters leave nodes without a name."""
    return node.name or node.outputs[0].name


def subgraphs(node: gs.Node) -> list[gs.Graph]:
    """Return the branches or the body of a control-flow node, and those nested in them."""
    return list(node.subgraphs(recursive=True)) if node.op in _CONTROL_FLOW_OPS else []


def with_subgraphs(graph: gs.Graph) -> list[gs.Graph]:
    return [graph, *(subgraph for node in graph.nodes for subgraph in subgraphs(node))]


def operands(node: gs.Node) -> list[gs.Tensor]:
    """Return all that a node reads: its inputs, and the outer tensors that its subgraphs use without listing them."""
    inputs = [tensor for tensor in node.inputs if tensor.name]
    if not (bodies := subgraphs(node)):
        return inputs
    inner_nodes = [inner for body in bodies for inner in body.nodes]
    local = {tensor.name for inner in inner_nodes for tensor in inner.outputs}
    local |= {tensor.name for body in bodies for tensor in body.inputs}
    used = (tensor for inner in inner_nodes for tensor in inner.inputs if tensor.name and not is_constant(tensor))
    return inputs + list({tensor.name: tensor for tensor in used if tensor.name not in local}.values())
