"""A model's inputs, and fitting the shapes that users give to them."""

import math

import onnx

from detrt.errors import InputError
from detrt.shapes import MAX_ELEMENTS, Input, Shapes, format_shape


def model_inputs(model: onnx.ModelProto) -> dict[str, Input]:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = {}
    for value in model.graph.input:
        if value.name in weights:
            continue
        tensor = value.type.tensor_type
        if not tensor.elem_type or not tensor.shape.dim:
            raise InputError(f"the input {value.name!r} is not a tensor with a stated type and rank")
        shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
        inputs[value.name] = Input(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, shape)
    if not inputs:
        raise InputError("the graph has no inputs")
    return inputs


def check_shapes(inputs: dict[str, Input], shapes: Shapes) -> None:
    """Refuse shapes that these inputs cannot take."""
    for name, shape in shapes.items():
        if name not in inputs:
            raise InputError(f"the model has no input {name!r}; its inputs are {', '.join(inputs)}")
        declared = inputs[name].shape
        if len(shape) != len(declared) or any(d not in (None, s) for d, s in zip(declared, shape, strict=True)):
            raise InputError(f"{name} cannot be {format_shape(shape)}: the model takes {format_shape(declared)}")
        if math.prod(shape) > MAX_ELEMENTS:
            raise InputError(f"{name} cannot be {format_shape(shape)}: a tensor holds at most {MAX_ELEMENTS} elements")


def fix_sizes(model: onnx.ModelProto, shapes: Shapes) -> None:
    """Give every free dimension but the batch its size, since an attention node's levels are fixed."""
    inputs = model_inputs(model)
    check_shapes(inputs, shapes)
    if free := [name for name, given in inputs.items() if None in given.shape[1:] and name not in shapes]:
        example = ",".join(f"{name}:{format_shape(inputs[name].shape)}" for name in free)
        raise InputError(f"only the batch may be free: give the other sizes with --shapes {example}")
    for value in model.graph.input:
        for dim, side in zip(value.type.tensor_type.shape.dim[1:], shapes.get(value.name, ())[1:], strict=False):
            dim.dim_value = side


def fix_batch(model: onnx.ModelProto, batch: int) -> None:
    free = [name for name, given in model_inputs(model).items() if given.free_batch]
    for value in model.graph.input:
        if value.name in free:
            value.type.tensor_type.shape.dim[0].dim_value = batch
