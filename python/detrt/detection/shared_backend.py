"""Letting several threads take turns at one backend, which any of them may close."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from detrt.conventions import Conventions, Signature
from detrt.detection.backend import Backend, GpuAccess
from detrt.detection.masks import find_masks
from detrt.detection.signatures import recognize, split_images
from detrt.device_array import DeviceArray
from detrt.errors import InputError
from detrt.tensors import Arrays


class ImageOutputs(NamedTuple):
    detections: Arrays
    masks: NDArray[Any] | None


class SharedBackend:
    """It also keeps the input buffers that are not in use. New ones are first given to `clear`."""

    def __init__(self, backend: Backend, conventions: Conventions, clear: Callable[[Arrays], None]) -> None:
        self._backend, self._conventions, self._clear = backend, conventions, clear
        self._free_buffers: list[Arrays] = []
        self._signature: Signature | None = None
        self._masks: str | None = None
        self._closed = False
        # Ctrl-C can arrive just as a `with` takes the lock, and leave it held. That thread must still be able to close.
        self.lock = threading.RLock()

    def close(self, wait_for_writers: Callable[[], None]) -> None:
        """Refuse all further work, and free the backend once no thread writes to its buffers."""
        with self.lock:
            self._closed = True
        wait_for_writers()
        with self.lock:
            self._free_buffers.clear()
            self._backend.close()

    def require_open(self) -> None:
        if self._closed:
            raise InputError("the detector is closed")

    def take_buffers(self) -> Arrays:
        with self.lock:
            self.require_open()
            if self._free_buffers:
                return self._free_buffers.pop()
            buffers = self._backend.allocate(self._backend.batch.opt)
            self._clear(buffers)
            return buffers

    def give_back(self, buffers: Arrays) -> None:
        self._free_buffers.append(buffers)

    def gpu(self) -> GpuAccess:
        """The caller holds the lock for as long as it uses the result."""
        self.require_open()
        if self._backend.gpu is None:
            raise InputError(f"{self._backend.where} takes no GPU arrays: build an engine, or copy them to the host")
        return self._backend.gpu

    def view_gpu_array(self, array: object) -> DeviceArray:
        with self.lock:
            return self.gpu().view(array)

    def to_host(self, array: DeviceArray) -> NDArray[Any]:
        with self.lock:
            return self.gpu().to_host(array)

    def run(
        self, buffers: Arrays, count: int, on_gpu: Mapping[int, DeviceArray]
    ) -> tuple[list[ImageOutputs], Signature]:
        """Run the model on `count` rows, and return each one's outputs.

        The caller holds the lock until it has read them, since the next run may overwrite them.
        """
        self.require_open()
        size = max(count, self._backend.batch.min)
        inputs = {name: array[:size] for name, array in buffers.items()}
        outputs = self.gpu().run(inputs, on_gpu) if on_gpu else self._backend.run(inputs)
        if self._signature is None:
            self._signature = recognize(outputs, self._conventions)
            self._masks = find_masks({name: array.shape for name, array in outputs.items()}, self._signature)
        images = enumerate(split_images(outputs, self._signature, size))
        masks = outputs[self._masks] if self._masks else None
        return [ImageOutputs(found, None if masks is None else masks[row]) for row, found in images], self._signature
