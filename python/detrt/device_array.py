"""An array that lies in a GPU's memory and belongs to another library."""

from dataclasses import dataclass, replace

from detrt.shapes import Shape

_DLPACK_GPUS = (2, 13)
"""These are DLPack's codes for CUDA's device memory and its managed memory."""


def is_gpu_array(array: object) -> bool:
    """Tell whether an object offers GPU memory, by DLPack or by the CUDA array interface."""
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in _DLPACK_GPUS
    return hasattr(array, "__cuda_array_interface__")


@dataclass(frozen=True)
class DeviceArray:
    address: int
    shape: Shape
    strides: tuple[int, ...]
    """These are in bytes, and may be negative."""
    dtype: str
    owner: object
    """This keeps the memory alive."""

    def __getitem__(self, row: int) -> "DeviceArray":
        address = self.address + row * self.strides[0]
        return replace(self, address=address, shape=self.shape[1:], strides=self.strides[1:])

    def with_last_axis_reversed(self) -> "DeviceArray":
        address = self.address + (self.shape[-1] - 1) * self.strides[-1]
        return replace(self, address=address, strides=(*self.strides[:-1], -self.strides[-1]))
