"""What a `Session` runs. A TensorRT engine is such work, and so is a single kernel."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from detrt.shapes import Shape
from detrt.tensors import TensorSpec


class VaryingOutputs(Protocol):
    """Where work puts the outputs whose size depends on the data, such as the boxes that NMS keeps."""

    shapes: dict[str, Shape]
    """The work enters each output's shape here before `enqueue` returns."""

    def reserve(self, name: str, size: int) -> int:
        """Return the device address of at least `size` bytes for an output. It holds for this inference alone."""


class ExecutionContext(Protocol):
    """The state that it takes to run the work at one batch size. It is not a CUDA context."""

    def resize(self, batch: int) -> Mapping[str, Shape]:
        """Set the batch size, and return the outputs' shapes. A graph that was captured before becomes invalid.

        A dimension that depends on the data is -1.
        """

    def bind(self, addresses: Mapping[str, int]) -> None:
        """Take the device address of every input, and of every output whose shape is known."""

    def bind_varying(self, names: Sequence[str], outputs: VaryingOutputs) -> None:
        """Take the place for the other outputs. This is called only if there are any."""

    def enqueue(self, stream: int) -> None:
        """Put one inference on the stream, without waiting for it unless an output's size depends on the data."""

    def can_capture(self, stream: int) -> bool:
        """Return False if it is known that `enqueue` cannot be recorded in a CUDA graph."""


class Work(Protocol):
    inputs: Mapping[str, TensorSpec]
    output_types: Mapping[str, str]
    activation_bytes: int
    """The device memory that one inference needs for its intermediate results, at the largest batch."""

    def create_context(self, activations: int) -> ExecutionContext:
        """Create a context that keeps its intermediate results at the device address `activations`."""
