"""Reading where another library's GPU array lies, and making a stream wait until it has been written.

NVIDIA's cuda.core does this too. It would be one more package on a Jetson, and it refuses the older versions of the
CUDA array interface.
"""

import ctypes
import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from detrt.device_array import DeviceArray
from detrt.engine import cuda
from detrt.errors import InputError

_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float"}
_LEGACY_DEFAULT_STREAM = 1
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """This is DLPack's struct DLTensor. Its strides count elements, and are null for a contiguous tensor."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def view_array(array: Any, stream: cuda.Stream) -> DeviceArray:
    """DLPack comes first, since only there does PyTorch say which stream writes a tensor. The host does not wait."""
    return _from_dlpack(array, stream) if hasattr(array, "__dlpack__") else _from_array_interface(array, stream)


def _from_dlpack(array: Any, stream: cuda.Stream) -> DeviceArray:
    _require_first_gpu(array.__dlpack_device__()[1])
    # The producer makes our stream wait. A capsule that nobody has claimed frees its tensor when it is itself freed.
    capsule = array.__dlpack__(stream=stream.handle)
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    if tensor.kind not in _DLPACK_KINDS or tensor.lanes != 1 or tensor.bits % 8:
        raise InputError("the GPU array's pixels are not uint8, uint16, or floats from 0 to 1")
    shape = tuple(tensor.shape[: tensor.ndim])
    steps = tensor.strides[: tensor.ndim] if tensor.strides else [math.prod(shape[n + 1 :]) for n in range(len(shape))]
    strides, dtype = tuple(step * tensor.bits // 8 for step in steps), f"{_DLPACK_KINDS[tensor.kind]}{tensor.bits}"
    return DeviceArray(tensor.data + tensor.byte_offset, shape, strides, dtype, capsule)


def _from_array_interface(array: Any, stream: cuda.Stream) -> DeviceArray:
    interface = array.__cuda_array_interface__
    # NumPy has the same interface, and works out the strides and the type without reading the memory.
    layout = np.asarray(SimpleNamespace(__array_interface__={**interface, "version": 3}))
    address = interface["data"][0]
    if layout.size:
        _require_first_gpu(cuda.device_of(address))
    # Before version 3 a producer could not name its stream, and used the default one.
    if producer := interface.get("stream", None if interface["version"] >= 3 else _LEGACY_DEFAULT_STREAM):
        stream.wait_for(producer)
    return DeviceArray(address, layout.shape, layout.strides, layout.dtype.name, array)


def _require_first_gpu(device: int) -> None:
    if device != 0:
        raise InputError(f"the array is on GPU {device}, and the engine on GPU 0: choose one with CUDA_VISIBLE_DEVICES")
