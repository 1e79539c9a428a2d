"""Adding nodes to a graph and rewiring it, under names that neither it nor its subgraphs have yet."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from numpy.typing import ArrayLike, DTypeLike, NDArray

from detrt.graph.nodes import REDUCE_AXES_AS_INPUT_OPSET, with_subgraphs

_PREFIX = "detrt/"
_REDUCE_SUM_AXES_AS_INPUT_OPSET = 13


def is_generated_name(name: str) -> bool:
    """Tell whether a tensor or a node is one of detrt's own, whose name means nothing to users."""
    return name.startswith(_PREFIX)


class Editor:
    def __init__(self, graph: gs.Graph, reserved: Iterable[str] = ()) -> None:
        """The `reserved` names are not given out either."""
        self.graph = graph
        scopes = with_subgraphs(graph)
        self._taken = {name for scope in scopes for name in (*scope.tensors(), *(node.name for node in scope.nodes))}
        self._taken.update(reserved)
        self._numbers = count()
        self._casts: dict[tuple[str, str], gs.Tensor] = {}

    def name(self, hint: str) -> str:
        return next(name for n in self._numbers if (name := f"{_PREFIX}{hint}_{n}") not in self._taken)

    def name_after(self, original: str) -> str:
        """Return a new name that shows which node of the user's file a new one stands for."""
        return self.name(original.removeprefix(_PREFIX).lstrip("/"))

    def constant(self, values: NDArray[Any]) -> gs.Constant:
        return gs.Constant(self.name("constant"), values)

    def integers(self, values: ArrayLike) -> gs.Constant:
        return self.constant(np.array(values, np.int64))

    def floats(self, values: ArrayLike, like: gs.Tensor) -> gs.Constant:
        """Return a constant in the type of another tensor. A value that is too large for that type becomes infinite."""
        with np.errstate(over="ignore"):
            return self.constant(np.array(values, like.dtype, order="C"))

    def variable(self, dtype: DTypeLike | None) -> gs.Variable:
        return gs.Variable(self.name("tensor"), None if dtype is None else np.dtype(dtype))

    def add(
        self,
        op: str,
        inputs: Sequence[gs.Tensor],
        output: gs.Variable | None = None,
        domain: str | None = None,
        **attrs: Any,
    ) -> gs.Variable:
        """Add a node and return its output, which by default is a new tensor of the first input's type."""
        output = self.variable(inputs[0].dtype) if output is None else output
        self.graph.nodes.append(gs.Node(op, self.name(op), attrs, list(inputs), [output], domain))
        return output

    def cast(self, tensor: gs.Tensor, dtype: DTypeLike) -> gs.Tensor:
        """Return the tensor in this type. One Cast node serves however often it is asked for."""
        if tensor.dtype == dtype:
            return tensor
        key = tensor.name, np.dtype(dtype).name
        if key not in self._casts:
            if isinstance(tensor, gs.Constant):
                self._casts[key] = self.constant(tensor.values.astype(dtype))
            else:
                self._casts[key] = self.cast_into(tensor, self.variable(dtype))
        return self._casts[key]

    def cast_into(self, tensor: gs.Tensor, output: gs.Variable) -> gs.Variable:
        return self.add("Cast", [tensor], output, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(output.dtype)))

    def reshape(self, tensor: gs.Tensor, shape: Sequence[int]) -> gs.Variable:
        return self.add("Reshape", [tensor, self.integers(shape)])

    def slice(self, tensor: gs.Tensor, start: int, count: int, axis: int = -1) -> gs.Variable:
        return self.add("Slice", [tensor, *(self.integers([n]) for n in (start, start + count, axis))])

    def reduce(self, op: str, tensor: gs.Tensor, *, keepdims: bool = True) -> gs.Variable:
        """Reduce the last axis. Whether that is said in an attribute or in an input depends on the opset."""
        if self.graph.opset < (_REDUCE_SUM_AXES_AS_INPUT_OPSET if op == "ReduceSum" else REDUCE_AXES_AS_INPUT_OPSET):
            return self.add(op, [tensor], axes=[-1], keepdims=int(keepdims))
        return self.add(op, [tensor, self.integers([-1])], keepdims=int(keepdims))

    def clone(self, nodes: Iterable[gs.Node], substitutes: Mapping[str, gs.Tensor]) -> dict[str, gs.Tensor]:
        """Add a copy of these sorted nodes that reads the `substitutes` in place of the tensors of those names.

        The result maps each original tensor's name to its copy or its substitute.
        """
        copies = dict(substitutes)
        for node in nodes:
            copies |= {tensor.name: self.variable(tensor.dtype) for tensor in node.outputs if tensor.name}
            inputs, outputs = ([copies.get(t.name, t) for t in side] for side in (node.inputs, node.outputs))
            self.graph.nodes.append(
                gs.Node(node.op, self.name(node.op), dict(node.attrs), inputs, outputs, node.domain)
            )
        return copies

    def detach(self, tensor: gs.Variable) -> gs.Variable:
        """Make the tensor's producer write to a new tensor, and return that. The old one is left without a producer."""
        outputs = tensor.inputs[0].outputs
        new = self.variable(tensor.dtype)
        outputs[next(i for i, output in enumerate(outputs) if output is tensor)] = new
        return new

    def take_over(self, old: gs.Variable, new: gs.Variable) -> None:
        """Make the producer of `new` write `old` in its place, so that names and graph outputs stay as they are."""
        self.detach(old)
        node = new.inputs[0]
        node.outputs = [old if output is new else output for output in node.outputs]
        self.replace(new, old)

    def replace(self, old: gs.Tensor, new: gs.Tensor) -> None:
        """Make every node that reads `old` read `new`."""
        for node in list(old.outputs):
            node.inputs = [new if tensor is old else tensor for tensor in node.inputs]

    def finish(self) -> None:
        """Remove the nodes that no output needs, and sort the others."""
        self.graph.cleanup().toposort()
