"""Real shapes, from running the model. ONNX's own shape inference loses them in most exports."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from detrt.errors import InputError
from detrt.graph import onnx_file, runtime
from detrt.graph.flow import SHAPE_READERS
from detrt.graph.inputs import model_inputs
from detrt.graph.subgraph import Subgraph, cut
from detrt.shapes import Shape

_SUFFIX = "/detrt/shape"


class BakedBatchError(InputError):
    """The batch axis is named as free, but the graph works at one size at most."""


class Probe:
    """The shapes of `tensors`, and of every tensor whose shape the graph reads.

    A free batch is run at 1 and at 2, and `batch` is then 2, so that images that mix are seen.
    """

    def __init__(self, graph: gs.Graph, tensors: Iterable[gs.Tensor]) -> None:
        self._graph = graph
        read = [node.inputs[0] for node in graph.nodes if node.op in SHAPE_READERS]
        names = list(dict.fromkeys(tensor.name for tensor in (*tensors, *read, *graph.outputs)))
        model = onnx_file.to_model(graph)
        del model.graph.output[:]
        for name in names:
            model.graph.node.append(onnx.helper.make_node("Shape", [name], [name + _SUFFIX]))
            model.graph.output.append(onnx.helper.make_empty_tensor_value_info(name + _SUFFIX))
        session = runtime.open_session(model)
        inputs = model_inputs(model)

        def shapes_at(batch: int) -> dict[str, Shape]:
            feeds = {name: np.ones(given.at_batch(batch), given.dtype) for name, given in inputs.items()}
            results = runtime.run(session, feeds)
            return {name: tuple(results[name + _SUFFIX].tolist()) for name in names}

        first = next(iter(inputs.values()))
        self.batch = first.at_batch(2)[0]
        if not first.free_batch:
            self._shapes = self._at_one = shapes_at(self.batch)
            return
        try:
            self._at_one, self._shapes = shapes_at(1), shapes_at(2)
        except runtime.RunError as error:
            raise BakedBatchError(str(error)) from error
        if all(self._at_one[tensor.name] == self._shapes[tensor.name] for tensor in graph.outputs):
            raise BakedBatchError("its outputs have the same size at batches 1 and 2")

    def shape(self, tensor: gs.Tensor) -> Shape:
        return self._shapes[tensor.name]

    def size(self, tensor: gs.Tensor) -> int:
        return math.prod(self.shape(tensor))

    def shape_at_one(self, tensor: gs.Tensor) -> Shape:
        """The shape at a batch of 1. With a fixed batch it is `shape`."""
        return self._at_one[tensor.name]

    def cut(self, inputs: Sequence[gs.Tensor], outputs: Sequence[gs.Tensor]) -> Subgraph | None:
        return cut(self._graph, inputs, outputs, self._shapes)
