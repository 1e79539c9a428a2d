"""Checking the shapes that users give against a model's inputs."""

import math
from collections.abc import Mapping

from detrt.errors import InputError
from detrt.shapes import (
    MAX_BATCH,
    MAX_ELEMENTS,
    MAX_INPUT_ELEMENTS,
    MAX_SIDE,
    BatchRange,
    Shape,
    Shapes,
    format_shape,
)
from detrt.tensors import TensorSpec, batch_input, image_layout, smallest_batch


def check_shapes(inputs: Mapping[str, TensorSpec], shapes: Shapes) -> None:
    """Refuse shapes that these inputs cannot take, and inputs that are past a limit, with these shapes or their own."""
    for name, shape in shapes.items():
        if name not in inputs:
            raise InputError(f"the model has no input {name!r}; its inputs are {', '.join(inputs)}")
        declared = inputs[name].shape
        if len(shape) != len(declared) or any(d not in (None, s) for d, s in zip(declared, shape, strict=True)):
            raise InputError(f"{name} cannot be {format_shape(shape)}: the model takes {format_shape(declared)}")
    for name, spec in inputs.items():
        shape = shapes.get(name, spec.at_batch(1))
        if limit := _broken_limit(shape, has_batch=spec.free_batch or name == batch_input(inputs)):
            raise InputError(f"{name} cannot be {format_shape(shapes.get(name, spec.shape))}: {limit}")


def _broken_limit(shape: Shape, *, has_batch: bool) -> str | None:
    """An input that all images share, such as a mask among the queries, has no batch."""
    if math.prod(shape) > MAX_ELEMENTS:
        return f"a tensor holds at most {MAX_ELEMENTS} elements"
    if has_batch and shape and shape[0] > MAX_BATCH:
        return f"the batch may be at most {MAX_BATCH}"
    if (layout := image_layout(shape)) and max(layout.fixed_size) > MAX_SIDE:
        return f"a side may be at most {MAX_SIDE}"
    if math.prod(shape[1:]) > MAX_INPUT_ELEMENTS:
        return f"an input may have at most {MAX_INPUT_ELEMENTS} elements for one image"
    return None


def check_only_batch_is_free(inputs: Mapping[str, TensorSpec], shapes: Shapes) -> None:
    """Refuse inputs that would still have a dynamic dimension other than the batch once they have these shapes."""
    free = {name: spec.shape for name, spec in inputs.items() if None in spec.shape[1:] and name not in shapes}
    if free:
        usual = {name: (batch or 1, *(size or 640 for size in rest)) for name, (batch, *rest) in free.items()}
        example = ",".join(f"{name}:{format_shape(shape)}" for name, shape in usual.items())
        raise InputError(
            f"only the batch may be free: give the other sizes, as in --shapes {example} (to detect: --size 640)"
        )


def batch_range(inputs: Mapping[str, TensorSpec], smallest: Shapes, usual: Shapes, largest: Shapes) -> BatchRange:
    """Return the batch range that minimum, optimum and maximum shapes describe. Each may be empty."""
    free = [name for name, spec in inputs.items() if spec.free_batch]
    batches = []
    for shapes in (smallest, usual, largest):
        check_shapes(inputs, shapes)
        for name, shape in shapes.items():
            if any(other[name][1:] != shape[1:] for other in (smallest, usual, largest) if name in other):
                raise InputError(f"the shapes of {name} differ in more than the batch: build an engine for each size")
        sizes = {shapes[name][0] for name in free if name in shapes}
        if len(sizes) > 1:
            raise InputError(f"the inputs share one batch, which cannot be {' and '.join(map(str, sorted(sizes)))}")
        batches.append(max(sizes, default=None))
    if not free:
        return BatchRange(*[smallest_batch(inputs)] * 3)
    low, middle, high = batches
    low = low or (1 if high else middle or 1)
    high = high or middle or low
    middle = middle or high
    if not low <= middle <= high <= MAX_BATCH:
        raise InputError(
            f"the batch range {low}, {middle}, {high} is impossible: it must hold min <= opt <= max <= {MAX_BATCH}"
        )
    return BatchRange(low, middle, high)
