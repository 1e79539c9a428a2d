"""The buffers, copies and CUDA graphs around any `Work`. This module knows nothing of TensorRT.

A CUDA graph refers to the state of the execution context from which it was captured, and TensorRT does not allow it
to be replayed once that context's shapes have changed. So each batch size has a context and a graph of its own, as
TensorRT's guide advises. They all use the same buffers and activation memory, which is safe on a single stream.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from detrt.engine.cuda import Stream, on_gpu
from detrt.engine.work import ExecutionContext, Work
from detrt.errors import MachineError
from detrt.shapes import Shape
from detrt.tensors import Arrays, batch_input

MAX_CONTEXTS = 8
"""Each context holds some memory of its own. A further batch size takes over the one that was used least recently."""

WorkType = TypeVar("WorkType", bound=Work)
Copy = Callable[[int, NDArray[Any]], None]
"""This enqueues the filling of an input at a device address, in place of a plain copy of the host's array."""


def _byte_count(shape: Shape, dtype: str) -> int:
    return math.prod(shape) * np.dtype(dtype).itemsize


def _view(memory: NDArray[np.uint8], shape: Shape, dtype: str) -> NDArray[Any]:
    return memory[: _byte_count(shape, dtype)].view(dtype).reshape(shape)


def _is_known(shape: Shape) -> bool:
    return min(shape, default=0) >= 0


class GrowingBuffers:
    """Device and pinned memory whose size depends on the data, such as that of the boxes that NMS keeps."""

    def __init__(self, stream: Stream) -> None:
        self.shapes: dict[str, Shape] = {}
        self._stream = stream
        self._buffers: dict[str, tuple[int, NDArray[np.uint8]]] = {}

    def reserve(self, name: str, size: int) -> int:
        """An outgrown buffer may still be in use, so it is kept. Sizes are powers of two, which bounds that waste."""
        if name not in self._buffers or size > len(self._buffers[name][1]):
            capacity = 1 << (size - 1).bit_length()
            self._buffers[name] = self._stream.device_memory(capacity), self._stream.pinned_memory(capacity)
        return self._buffers[name][0]

    def pinned(self, name: str, size: int) -> NDArray[np.uint8]:
        self.reserve(name, size)
        return self._buffers[name][1][:size]

    def download(self, name: str, dtype: str) -> NDArray[Any]:
        if not math.prod(shape := self.shapes[name]):
            return np.empty(shape, dtype)
        address, pinned = self._buffers[name]
        self._stream.download(array := _view(pinned, shape, dtype), address)
        return array


@dataclass
class _BatchState:
    """What a session keeps for one batch size."""

    context: ExecutionContext
    outputs: Arrays
    """Views of the pinned output buffers, with this batch size's shapes. An output of varying size has none."""
    has_run: bool = False
    graph: Any = None


class Session(Generic[WorkType]):
    """Runs work on the GPU, for one thread at a time.

    `upload`, `launch` and `download` are the steps of `run`, for a caller that times them. They must be called inside
    `on_gpu`.
    """

    def __init__(self, work: WorkType, max_batch: int) -> None:
        self.work, self._batch_input = work, batch_input(work.inputs)
        self.graphs = True
        """Whether launches replay CUDA graphs."""
        self.graph_refusal: str | None = None
        """Why the work cannot be captured. No further capture is tried, and it is enqueued directly."""
        self._states: dict[int, _BatchState] = {}
        """By batch size, in the order of use. The last is the one that `launch` and `download` refer to."""
        with on_gpu():
            self.stream = Stream()
            try:
                self._allocate_buffers(max_batch)
            except BaseException:
                self.close()
                raise

    def _allocate_buffers(self, max_batch: int) -> None:
        work, stream = self.work, self.stream
        self._activations = stream.device_memory(work.activation_bytes)
        context = work.create_context(self._activations)
        shapes = context.resize(max_batch)
        self._varying_names = [name for name, shape in shapes.items() if not _is_known(shape)]
        self._varying = GrowingBuffers(stream)
        if self._varying_names:
            self.graph_refusal = f"the size of its output {self._varying_names[0]} depends on the data"
        sizes = {
            name: _byte_count(shape, work.output_types[name]) for name, shape in shapes.items() if _is_known(shape)
        }
        self._pinned_outputs = {name: stream.pinned_memory(size) for name, size in sizes.items()}
        sizes |= {name: _byte_count(spec.at_batch(max_batch), spec.dtype) for name, spec in work.inputs.items()}
        self.buffer_bytes = sum(sizes.values())
        self._addresses = {name: stream.device_memory(size) for name, size in sizes.items()}
        # The first batch size to be run takes this context, so a session that sees only one size needs no other.
        self._unused_contexts = [context]

    def close(self) -> None:
        """Free all GPU and pinned memory. The arrays from `allocate` and `run` must not be used afterwards."""
        if self.stream.close.alive:
            self.stream.close()
            with on_gpu():
                self._states, self._unused_contexts, self._pinned_outputs = {}, [], {}
                del self.work

    def allocate(self, batch: int) -> Arrays:
        """Return new pinned input arrays, which last until `close`."""
        arrays = {}
        with on_gpu():
            for name, spec in self.work.inputs.items():
                shape = spec.at_batch(batch)
                arrays[name] = _view(self.stream.pinned_memory(_byte_count(shape, spec.dtype)), shape, spec.dtype)
        return arrays

    def run(self, inputs: Arrays, copy: Copy | None = None) -> Arrays:
        """Run one inference, and wait for it. The next call overwrites the results."""
        with on_gpu():
            self.upload(inputs, copy)
            self.launch()
            outputs = self.download()
            self.stream.synchronize()
        return outputs

    def upload(self, inputs: Arrays, copy: Copy | None = None) -> None:
        """Enqueue the copies of `inputs`, which are the leading rows of arrays from `allocate`."""
        batch = len(inputs[self._batch_input])
        self._states[batch] = self._states.pop(batch) if batch in self._states else self._create_state(batch)
        for name, array in inputs.items():
            (copy or self.stream.upload)(self._addresses[name], array)

    def launch(self) -> None:
        """Enqueue the work, at the batch size of the last upload."""
        state = self._current_state()
        # TensorRT finishes setting up for a shape in its first inference, which therefore cannot be captured.
        if self.graphs and state.has_run and state.graph is None and self.graph_refusal is None:
            self._capture(state)
        if self.graphs and state.graph is not None:
            self.stream.launch(state.graph)
        else:
            self._discard_graph(state)  # Enqueuing directly may change state on which the graph relies.
            state.context.enqueue(self.stream.handle)
            state.has_run = True

    def download(self) -> Arrays:
        """Enqueue the copies of the outputs. The arrays hold the results once the stream has been synchronized."""
        outputs = self._current_state().outputs
        for name, array in outputs.items():
            self.stream.download(array, self._addresses[name])
        if not self._varying_names:
            return outputs
        return {
            name: outputs[name] if name in outputs else self._varying.download(name, dtype)
            for name, dtype in self.work.output_types.items()
        }

    def _current_state(self) -> _BatchState:
        return next(reversed(self._states.values()))

    def _create_state(self, batch: int) -> _BatchState:
        self.stream.synchronize()  # A context must not be changed while it is running.
        if self._unused_contexts:
            context = self._unused_contexts.pop()
        elif len(self._states) < MAX_CONTEXTS:
            context = self.work.create_context(self._activations)
        else:
            oldest = self._states.pop(next(iter(self._states)))
            self._discard_graph(oldest)
            context = oldest.context
        shapes, dtypes = context.resize(batch), self.work.output_types
        context.bind(self._addresses)
        if self._varying_names:
            context.bind_varying(self._varying_names, self._varying)
        outputs = {name: _view(memory, shapes[name], dtypes[name]) for name, memory in self._pinned_outputs.items()}
        return _BatchState(context, outputs)

    def _capture(self, state: _BatchState) -> None:
        self.stream.synchronize()
        if not state.context.can_capture(self.stream.handle):
            self.graph_refusal = "the engine reports that it cannot be captured"
            return
        try:
            state.graph = self.stream.capture(state.context.enqueue)
        except MachineError as error:
            # If the fault was not the capture's own, enqueuing directly meets it again and raises it.
            self.graph_refusal = str(error)

    def _discard_graph(self, state: _BatchState) -> None:
        if state.graph is not None:
            graph, state.graph = state.graph, None
            self.stream.destroy_graph(graph)
