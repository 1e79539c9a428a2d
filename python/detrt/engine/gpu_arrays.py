"""Taking frames that another library has put on the GPU, in the order of that library's stream."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detrt.device_array import DeviceArray
from detrt.engine.array_protocols import view_array
from detrt.engine.cuda import on_gpu
from detrt.engine.session import GrowingBuffers, Session
from detrt.errors import InputError, first_line
from detrt.tensors import Arrays


class GpuArrays:
    """Like its session, it is for one thread at a time."""

    def __init__(self, session: Session[Any]) -> None:
        self._session, self._scratch = session, GrowingBuffers(session.stream)

    def view(self, array: object) -> DeviceArray:
        """Make the session's stream wait for the array's producer. The host does not wait."""
        with on_gpu():
            try:
                return view_array(array, self._session.stream)
            except (BufferError, RuntimeError, TypeError, ValueError) as error:  # These are the producer's.
                raise InputError(f"the GPU array cannot be read ({first_line(error)})") from error

    def to_host(self, array: DeviceArray) -> NDArray[Any]:
        """Copy an array to the host, with any gaps that lie between its elements."""
        if 0 in array.shape:
            return np.empty(array.shape, array.dtype)
        reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        size = sum(map(abs, reaches)) + np.dtype(array.dtype).itemsize
        with on_gpu():
            pinned = self._scratch.pinned("array", size)
            self._session.stream.download(pinned, array.address - before)
            self._session.stream.synchronize()
        return np.ndarray(array.shape, array.dtype, pinned.copy(), before, array.strides)

    @staticmethod
    def can_copy(frame: DeviceArray) -> bool:
        """Tell whether the driver's two-dimensional copies can gather a uint8 frame `[H, W, 3]`."""
        row, pixel, _ = frame.strides
        return _has_packed_rows(frame) or (pixel > 0 and row == frame.shape[1] * pixel)

    def run(self, inputs: Arrays, frames: Mapping[int, DeviceArray]) -> Arrays:
        """Run an engine that takes frames. These rows of its input come from the GPU, and the rest from `inputs`."""
        return self._session.run(inputs, partial(self._upload, frames))

    def _upload(self, frames: Mapping[int, DeviceArray], address: int, host: NDArray[Any]) -> None:
        stream, (height, width, channels) = self._session.stream, host.shape[1:]
        for row, pixels in enumerate(host):
            target, row_bytes = address + row * pixels.nbytes, width * channels
            if (frame := frames.get(row)) is None:
                stream.upload(target, pixels)
            elif _has_packed_rows(frame):
                stream.copy_rows((target, row_bytes), (frame.address, frame.strides[0]), row_bytes, height)
            else:  # The channels are in another order, or are planes. Each pixel of a channel counts as a row.
                _, pixel_stride, channel_stride = frame.strides
                for channel in range(channels):
                    source = frame.address + channel * channel_stride, pixel_stride
                    stream.copy_rows((target + channel, channels), source, 1, height * width)


def _has_packed_rows(frame: DeviceArray) -> bool:
    """Decoders leave a gap after each row, which is allowed."""
    return frame.strides[1:] == (3, 1) and frame.strides[0] >= 3 * frame.shape[1]
