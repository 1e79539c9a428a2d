"""Adding nodes to a graph, under names that it does not have yet."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from numpy.typing import ArrayLike, DTypeLike, NDArray


class Editor:
    def __init__(self, graph: gs.Graph) -> None:
        self.graph = graph
        self._taken = {*graph.tensors(), *(node.name for node in graph.nodes)}
        self._numbers = count()
        self._casts: dict[tuple[str, str], gs.Tensor] = {}

    def name(self, hint: str) -> str:
        return next(name for n in self._numbers if (name := f"detrt/{hint}_{n}") not in self._taken)

    def constant(self, values: NDArray[Any]) -> gs.Constant:
        return gs.Constant(self.name("constant"), values)

    def integers(self, values: ArrayLike) -> gs.Constant:
        return self.constant(np.array(values, np.int64))

    def variable(self, dtype: DTypeLike) -> gs.Variable:
        return gs.Variable(self.name("tensor"), np.dtype(dtype))

    def add(
        self,
        op: str,
        inputs: Sequence[gs.Tensor],
        output: gs.Variable | None = None,
        domain: str | None = None,
        **attrs: Any,
    ) -> gs.Variable:
        """The node's output, which by default is new and of the first input's type."""
        output = self.variable(inputs[0].dtype) if output is None else output
        self.graph.nodes.append(gs.Node(op, self.name(op), attrs, list(inputs), [output], domain))
        return output

    def cast(self, tensor: gs.Tensor, dtype: DTypeLike) -> gs.Tensor:
        """The tensor in this type, made once however often it is asked for."""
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

    def detach(self, tensor: gs.Variable) -> gs.Variable:
        """Have the tensor's producer write to a new tensor, which is returned. Its readers then lack a producer."""
        outputs = tensor.inputs[0].outputs
        stand_in = self.variable(tensor.dtype)
        outputs[next(i for i, output in enumerate(outputs) if output is tensor)] = stand_in
        return stand_in

    def take_over(self, old: gs.Variable, new: gs.Variable) -> None:
        """Have the producer of `new`, which nothing reads, write `old`. Names and graph outputs stay as they are."""
        self.detach(old)
        new.inputs[0].outputs = [old]

    def replace(self, old: gs.Tensor, new: gs.Tensor) -> None:
        """Have every node that reads `old` read `new`."""
        for node in list(old.outputs):
            node.inputs = [new if tensor is old else tensor for tensor in node.inputs]

    def finish(self) -> None:
        self.graph.cleanup().toposort()
