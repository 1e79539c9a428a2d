"""Refusing a damaged graph at once. The libraries that would meet it later fail without saying why."""

import math
from graphlib import TopologicalSorter

import onnx

from detrt.errors import InputError, first_line
from detrt.graph.functions import standard_opset
from detrt.graph.nodes import FOREIGN_INPUT_COUNTS, FOREIGN_OPS, is_onnx_runtime_operator
from detrt.graph.operators import ATTENTION_TYPES, DOMAIN, OPERATORS, Attention


def check_graph(model: onnx.ModelProto) -> None:
    """Unlike ONNX's own check, this takes unsorted nodes, which FP16 converters leave, and copies no weights."""
    graph, context = model.graph, onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = {entry.domain: entry.version for entry in model.opset_import} | {"": standard_opset(model)}
    try:
        for value in (*graph.input, *graph.output):
            _check_is_tensor(value)
            onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        dims = [
            dim.dim_param
            for v in (*graph.input, *graph.output, *graph.value_info)
            for dim in v.type.tensor_type.shape.dim
        ]
        _check_text([graph.name, *dims, *(text for entry in model.metadata_props for text in (entry.key, entry.value))])
        for tensor in graph.initializer:
            _check_tensor(tensor)
        for node in graph.node:
            _check_node(node, context)
        _check_links(graph)
    except KeyError as error:
        raise InputError(f"the graph is damaged: it has no type or attribute {error}") from error
    except (onnx.checker.ValidationError, TypeError, ValueError) as error:
        raise InputError(f"the graph is damaged: {first_line(error)}") from error


def _check_is_tensor(value: onnx.ValueInfoProto) -> None:
    """Such a graph is valid ONNX, so it is not called damaged."""
    if (kind := value.type.WhichOneof("value")) not in (None, "tensor_type"):
        raise InputError(
            f"{value.name!r} is of ONNX's {kind.removesuffix('_type').replace('_', ' ')} type, and the inputs and "
            "outputs of a TensorRT engine are plain tensors: export the model so that it takes and returns only those"
        )


def _check_text(names: list[str]) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    if not all(isinstance(name, str) for name in names):
        raise ValueError("a name is not text")


def _check_tensor(tensor: onnx.TensorProto) -> None:
    size = math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    # Types of under a byte are packed.
    if tensor.HasField("raw_data") and tensor.data_type <= onnx.TensorProto.BFLOAT16:
        if len(tensor.raw_data) != size:
            raise ValueError(f"the tensor {tensor.name} has {len(tensor.raw_data)} bytes, not {size}")
    else:
        onnx.numpy_helper.to_array(tensor)


def _check_node(node: onnx.NodeProto, context: onnx.checker.C.CheckerContext) -> None:
    _check_text([node.name, node.op_type, node.domain, *node.input, *node.output])
    if node.domain == DOMAIN:
        _check_own_node(node)
    is_foreign = node.op_type in FOREIGN_OPS
    if is_foreign:
        _check_foreign_node(node)
    has_subgraph = any(attribute.HasField("g") for attribute in node.attribute)
    # ONNX cannot check a subgraph without the names around it, and it has no schemas for other tools' operators.
    if not (
        has_subgraph or is_foreign or is_onnx_runtime_operator(node.domain, node.op_type, context.opset_imports[""])
    ):
        onnx.checker.check_node(node, context)
    for attribute in node.attribute:
        attribute.s.decode()
        if attribute.HasField("t"):
            _check_tensor(attribute.t)


def _check_own_node(node: onnx.NodeProto) -> None:
    spec = OPERATORS.get(node.op_type)
    if spec is None or len(node.input) != len(spec.inputs):
        raise ValueError(f"the node {node.name} is of no type that detrt knows")
    stored = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    if missing := [name for name in spec.attributes if name not in stored]:
        raise ValueError(f"the node {node.name} has no attribute {missing[0]}")
    if node.op_type in ATTENTION_TYPES and Attention.from_attributes(stored).op_type != node.op_type:
        raise ValueError(f"the node {node.name} has the attributes of another type")


def _check_foreign_node(node: onnx.NodeProto) -> None:
    expected = FOREIGN_INPUT_COUNTS[node.op_type]
    if (len(node.input), len(node.output)) != (expected, 1) or not all((*node.input, *node.output)):
        raise InputError(f"a {node.op_type} node must have {expected} inputs and one output, and {node.name!r} has not")


def _check_links(graph: onnx.GraphProto) -> None:
    """Check that each tensor has one producer, and that the nodes can be sorted."""
    inputs = {"", *(value.name for value in (*graph.input, *graph.initializer))}
    inputs |= {tensor.values.name for tensor in graph.sparse_initializer}
    sources = {}
    for node in graph.node:
        for name in filter(None, node.output):
            if name in sources or name in inputs:
                raise ValueError(f"the tensor {name} is written twice")
            sources[name] = node.input
    read = {name for node in graph.node for name in node.input} | {value.name for value in graph.output}
    if unknown := sorted(read - inputs - sources.keys(), key=str):
        raise ValueError(f"nothing writes the tensor {unknown[0]}")
    TopologicalSorter(sources).prepare()
