"""What a pipeline needs from the runtime that runs its model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from numpy.typing import NDArray

from detrt.device_array import DeviceArray
from detrt.shapes import BatchRange
from detrt.tensors import Arrays, TensorSpec, smallest_batch


class GpuAccess(Protocol):
    """It reaches arrays that lie on the GPU. `engine.gpu_arrays` implements and describes the methods."""

    def view(self, array: object) -> DeviceArray: ...

    def to_host(self, array: DeviceArray) -> NDArray[Any]: ...

    def can_copy(self, frame: DeviceArray) -> bool: ...

    def run(self, inputs: Arrays, frames: Mapping[int, DeviceArray]) -> Arrays: ...


@dataclass(frozen=True)
class Backend:
    """What runs the model: TensorRT, ONNX Runtime or PyTorch."""

    where: str
    """The runtime's name, for messages."""
    inputs: Mapping[str, TensorSpec]
    batch: BatchRange
    """The batch sizes that the model takes. The pipeline fills batches of `opt`."""
    allocate: Callable[[int], Arrays]
    """Returns new input arrays for a batch of the given size."""
    run: Callable[[Arrays], Arrays]
    """Runs the model on the leading rows of arrays from `allocate`. The next call may overwrite the results."""
    close: Callable[[], None]
    gpu: GpuAccess | None = None

    def borrowed(self) -> "Backend":
        """Return the same backend for a user that must not close it."""
        return replace(self, close=lambda: None)

    @classmethod
    def on_cpu(
        cls, where: str, inputs: Mapping[str, TensorSpec], run: Callable[[Arrays], Arrays], batch: int | None = None
    ) -> "Backend":
        """Its buffers are plain arrays, and it has nothing to close. The default `batch` is the smallest."""
        least = smallest_batch(inputs)

        def allocate(size: int) -> Arrays:
            return {name: spec.empty(size) for name, spec in inputs.items()}

        return cls(where, inputs, BatchRange(least, batch or least, batch or least), allocate, run, lambda: None)
