"""An estimate of a kernel's time on a GPU, from its arithmetic and its memory traffic. Nothing here is measured."""

from collections.abc import Iterable
from dataclasses import dataclass

_FP16_BYTES = 2


@dataclass(frozen=True)
class GpuModel:
    """The rates that a detector's kernels reach in practice, which are well below the data sheet's."""

    teraflops: float
    """This is for FP16. INT8 is taken to be twice as fast."""
    gigabytes_per_second: float
    launch_microseconds: float

    def microseconds(self, multiply_adds: float, moved_bytes: float, *, is_int8: bool = False) -> float:
        """A kernel pays for its launch, and then for the slower of its arithmetic and its reads and writes."""
        arithmetic = 2 * multiply_adds / (self.teraflops * (2e6 if is_int8 else 1e6))
        return self.launch_microseconds + max(arithmetic, moved_bytes / (self.gigabytes_per_second * 1e3))


GPUS = {
    "Orin NX": GpuModel(10, 75, 9),
    "T4": GpuModel(27, 300, 5),
    "L4": GpuModel(55, 900, 3.5),
    "H100": GpuModel(300, 3500, 3.5),
}


@dataclass(frozen=True)
class Work:
    """What one FP16 kernel does. Its activations and its arithmetic are counted for one image."""

    activations: float
    """It reads and writes this many elements, apart from its weights."""
    multiply_adds: float = 0
    weights: float = 0


def total_microseconds(kernels: Iterable[Work], gpu: GpuModel, batch: int) -> float:
    return sum(
        gpu.microseconds(batch * work.multiply_adds, _FP16_BYTES * (batch * work.activations + work.weights))
        for work in kernels
    )
