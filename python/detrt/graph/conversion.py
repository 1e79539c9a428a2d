"""Converting between ONNX's protobuf messages and onnx-graphsurgeon's graphs."""

import math
from collections.abc import Iterable

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.util.exception import OnnxGraphSurgeonException

from detrt.errors import InputError, first_line
from detrt.graph.functions import add_functions
from detrt.graph.nodes import FOREIGN_OPS, QUANTIZE_OPS, is_constant, operands
from detrt.graph.operators import DOMAIN
from detrt.shapes import MAX_ELEMENTS

_SMALL_CONSTANT = 256
"""Shape inference is given the values of constants with at most this many elements."""


def import_graph(model: onnx.ModelProto) -> gs.Graph:
    """Return a sorted graph whose tensors have types and whose constants are initializers.

    The model's functions are inlined, except those that define detrt's nodes, which are dropped.
    """
    if others := [(function.domain, function.name) for function in model.functions if function.domain != DOMAIN]:
        model = onnx.inliner.inline_selected_functions(model, others)
    try:
        graph = gs.import_onnx(model)
    except (OnnxGraphSurgeonException, KeyError, ValueError) as error:
        raise InputError(f"the graph is damaged: {first_line(error)}") from error
    graph.functions.clear()
    _make_initializers(graph)
    if not _is_sorted(graph.cleanup()):  # An order that works is kept, so that a file can be written as it was read.
        graph.toposort()
    _infer_types(graph)
    return graph


def export_graph(graph: gs.Graph, functions: Iterable[onnx.FunctionProto] = ()) -> onnx.ModelProto:
    """Return the graph as a model. detrt's nodes get their portable body unless one of the `functions` defines them."""
    model = gs.export_onnx(graph)
    del model.graph.value_info[:]
    model.functions.extend(functions)
    add_functions(model)
    return model


def at_opset(graph: gs.Graph, opset: int, needed_by: str) -> gs.Graph:
    """Return the graph at this opset or a later one, without the shapes that its exporter guessed."""
    model = export_graph(graph)
    del model.functions[:]
    if graph.opset < opset:
        try:
            model = onnx.version_converter.convert_version(model, opset)
        except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
            raise InputError(
                f"the graph cannot be raised from opset {graph.opset} to {opset}, which {needed_by} needs "
                f"({first_line(error)}): export it at opset {opset} or later"
            ) from error
        needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
        model.ir_version = max(model.ir_version, needed)
    return import_graph(model)


def _make_initializers(graph: gs.Graph) -> None:
    """Turn Constant nodes, which are half of the nodes that TorchScript's exporter writes, into initializers."""
    outputs = {tensor.name for tensor in graph.outputs}
    for node in graph.nodes:
        if node.op == "Constant" and "value" in node.attrs and (tensor := node.outputs[0]).name not in outputs:
            node.outputs.clear()
            tensor.to_constant(node.attrs["value"].values)
    # Before this version of ONNX, every initializer had to be an input too.
    graph.ir_version = max(graph.ir_version, onnx.IR_VERSION_2019_1_22)


def _is_sorted(graph: gs.Graph) -> bool:
    positions = {tensor.name: index for index, node in enumerate(graph.nodes) for tensor in node.outputs}
    return all(positions.get(t.name, -1) < index for index, node in enumerate(graph.nodes) for t in operands(node))


def _infer_types(graph: gs.Graph) -> None:
    # ONNX's inference copies a model several times, so it is given one whose weights are inputs.
    skeleton = graph.copy()
    for tensor in skeleton.tensors().values():
        if is_constant(tensor) and math.prod(tensor.shape) > _SMALL_CONSTANT:
            skeleton.inputs.append(tensor.to_variable(tensor.dtype, tensor.shape))
            tensor.type = "tensor_type"
    any_shape = gs.Variable("detrt/any_shape", np.dtype(np.int64))
    skeleton.inputs.append(any_shape)
    for node in skeleton.nodes:
        if node.op in FOREIGN_OPS:
            # Each of these gives the type of its first input, as a Reshape does.
            node.op, node.domain, node.attrs, node.inputs = "Reshape", None, {}, [*node.inputs[:1], any_shape]
        elif node.domain == "com.microsoft":
            _stand_in_for(node)
    try:
        inferred = onnx.shape_inference.infer_shapes(export_graph(skeleton)).graph.value_info
    except onnx.shape_inference.InferenceError as error:
        raise InputError(f"the graph is not valid ONNX: {first_line(error)}") from error
    tensors = graph.tensors()
    for value in inferred:
        if (tensor := tensors.get(value.name)) is None or not tensor.inputs:
            continue
        if (size := math.prod(dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim)) > MAX_ELEMENTS:
            raise InputError(f"the tensor {value.name} has {size:,} elements, and may have at most {MAX_ELEMENTS:,}")
        if element := value.type.tensor_type.elem_type or value.type.sequence_type.elem_type.tensor_type.elem_type:
            tensor.dtype = onnx.helper.tensor_dtype_to_np_dtype(element)


def _stand_in_for(node: gs.Node) -> None:
    """Make one of the ONNX Runtime operators that TensorRT also reads into a standard one with the same result type."""
    if node.op == "Gelu":
        node.op, node.domain, node.attrs = "Identity", None, {}
    elif node.op in QUANTIZE_OPS:
        # Dequantizing gives the type of the scale, and quantizing that of the zero point, which may be left out.
        like = node.inputs[1:2] if node.op == "DequantizeLinear" else node.inputs[2:]
        dtype = like[0].dtype if like else np.dtype(np.uint8)
        if isinstance(dtype, np.dtype):
            node.op, node.domain, node.inputs = "Cast", None, node.inputs[:1]
            node.attrs = {"to": onnx.helper.np_dtype_to_tensor_dtype(dtype)}
