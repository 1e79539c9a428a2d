"""The real shapes of a graph's tensors, measured by running it. ONNX's own inference loses them in most exports."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
import onnx_graphsurgeon as gs

from detrt.errors import InputError, RunError
from detrt.graph.analysis.dataflow import ancestors, data_tensors, descendants
from detrt.graph.analysis.shape_only import keep_only_shapes
from detrt.graph.analysis.taps import watch
from detrt.graph.nodes import is_constant, is_sequence, operands
from detrt.shapes import Shape, format_shape
from detrt.tensors import Arrays, TensorSpec, batch_input

_FILTERING_OPS = frozenset({"Compress", "NonMaxSuppression", "NonZero", "Unique"})
"""The size of these operators' results depends on the data, so it need not grow with the batch."""


class BakedBatchError(InputError):
    """The batch axis is named as dynamic, but the graph works at one batch size at most."""

    def __init__(self, inputs: Mapping[str, TensorSpec], cause: str) -> None:
        name = batch_input(inputs)
        super().__init__(
            f"the batch axis is named as free, but the graph does not run at every batch ({cause}). Export it again, "
            f"or fix the batch at the size it was traced at with --shapes {name}:{format_shape(inputs[name].shape)}"
        )


class TensorShapes:
    """A dynamic batch is run at 1 and at 2. `batch` is then 2, at which it shows if images get mixed."""

    def __init__(
        self, batch_input: str, batch: int, measured: dict[str, Shape], measured_at_one: dict[str, Shape]
    ) -> None:
        self.batch_input = batch_input
        """The first dimension of the input of this name is the batch size."""
        self.batch = batch
        self.measured = measured
        """These are the shapes at a batch of `batch`, by name."""
        self.measured_at_one = measured_at_one
        """These are the shapes at a batch of 1. With a fixed batch they are the same as `measured`."""

    def knows(self, tensor: gs.Tensor) -> bool:
        """Sequences have no shape, and tensors of an unknown type are not measured."""
        return is_constant(tensor) or tensor.name in self.measured

    def of(self, tensor: gs.Tensor) -> Shape:
        return tuple(tensor.shape) if is_constant(tensor) else self.measured[tensor.name]

    def at_batch_one(self, tensor: gs.Tensor) -> Shape:
        return tuple(tensor.shape) if is_constant(tensor) else self.measured_at_one[tensor.name]

    def size(self, tensor: gs.Tensor) -> int:
        return math.prod(self.of(tensor))

    def size_per_image(self, tensor: gs.Tensor) -> float:
        return self.size(tensor) / self.batch

    def dynamic(self, tensor: gs.Tensor) -> tuple[int | None, ...]:
        """Return the shape with None for each dimension that changes with the batch size."""
        sizes = zip(self.of(tensor), self.at_batch_one(tensor), strict=False)
        return tuple(size if size == at_one else None for size, at_one in sizes)

    def reshape_target(self, tensor: gs.Tensor) -> list[int]:
        """Return the shape as a Reshape node takes it, with -1 for the dimension that changes with the batch size."""
        return [-1 if size is None else size for size in self.dynamic(tensor)]


def measure_shapes(graph: gs.Graph, inputs: Mapping[str, TensorSpec]) -> TensorShapes:
    """Run the whole graph on inputs of ones."""
    name, names = batch_input(inputs), _measurable(graph)
    run_fast = _shape_function(graph.copy(), data_tensors(graph), names)

    def measure(batch: int) -> dict[str, Shape]:
        feeds = {name: np.ones(spec.at_batch(batch), spec.dtype) for name, spec in inputs.items()}
        with suppress(RunError):
            return run_fast(feeds)
        # Either the graph does not run, or it needs its real values, as one that divides by a count does.
        try:
            return _shape_function(graph.copy(), set(), names)(feeds)
        except RunError as error:
            if inputs[name].free_batch:
                raise BakedBatchError(inputs, f"at batch {batch}, {error}") from error
            raise

    batch = inputs[name].at_batch(2)[0]
    measured = measure(batch)  # The larger batch runs first, so that the smaller one reuses its memory.
    if not inputs[name].free_batch:
        return TensorShapes(name, batch, measured, measured)
    shapes = TensorShapes(name, batch, measured, measure(1))
    sized_by_data = descendants(graph, (t for node in graph.nodes if node.op in _FILTERING_OPS for t in node.outputs))
    outputs = [tensor for tensor in graph.outputs if shapes.knows(tensor)]
    if all(tensor.name not in sized_by_data and None not in shapes.dynamic(tensor) for tensor in outputs):
        raise BakedBatchError(inputs, "its outputs have the same size at batches 1 and 2")
    return shapes


def measure_new_shapes(graph: gs.Graph, earlier: TensorShapes) -> TensorShapes:
    """Add the shapes of the tensors that are new since `earlier`, by running only the nodes that give them."""
    names, data = _measurable(graph), data_tensors(graph)
    known = names & earlier.measured.keys()
    part = _part_that_gives(graph, names - known, given=known & data)
    for tensor in (*part.inputs, *part.outputs):
        tensor.shape = None
    run = _shape_function(part, data, names - known) if part.outputs else None

    def extended(shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        feeds = {tensor.name: np.zeros(shapes[tensor.name], tensor.dtype) for tensor in part.inputs}
        return {name: shapes[name] for name in known} | (run(feeds) if run else {})

    return TensorShapes(
        earlier.batch_input, earlier.batch, extended(earlier.measured), extended(earlier.measured_at_one)
    )


def _part_that_gives(graph: gs.Graph, wanted: set[str], given: set[str]) -> gs.Graph:
    """Copy the nodes that compute the `wanted` tensors from the `given` ones and from constants."""
    outputs = [tensor for node in graph.nodes for tensor in node.outputs if tensor.name in wanted]
    needed = ancestors(outputs, lambda node: [] if all(t.name in given for t in node.outputs) else operands(node))
    computed = {tensor.name for tensor in needed} - given
    nodes = [node for node in graph.nodes if any(tensor.name in computed for tensor in node.outputs)]
    computed = {tensor.name for node in nodes for tensor in node.outputs}
    inputs = [tensor for tensor in needed if tensor.name in given and tensor.name not in computed]
    part = gs.Graph(nodes, inputs, outputs, opset=graph.opset, import_domains=graph.import_domains).copy()
    part.ir_version = graph.ir_version
    return part


def _measurable(graph: gs.Graph) -> set[str]:
    variables = (tensor for tensor in graph.tensors().values() if not is_constant(tensor))
    return {tensor.name for tensor in variables if tensor.dtype is not None and not is_sequence(tensor)}


def _shape_function(copy: gs.Graph, data: set[str], names: set[str]) -> Callable[[Arrays], dict[str, Shape]]:
    """Return a function that gives the shapes of the named tensors. It spoils the values of the graph it is given."""
    keep_only_shapes(copy, data)
    run = watch(copy, [tensor for name, tensor in copy.tensors().items() if name in names], "shape")
    return lambda feeds: {name: tuple(shape.tolist()) for name, shape in run(feeds).items()}
