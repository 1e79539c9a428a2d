"""A CUDA stream, and the memory, events and graphs that belong to it, through the driver API."""

import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from detrt.errors import CrashError, MachineError, first_line
from detrt.system.machine import cuda_bindings_requirement

_Resource = tuple[Callable[..., Any], Any]
"""The driver function that destroys an object, and the object's handle."""

_NON_BLOCKING = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
_MACHINE_LACKS = {
    driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY,
    driver.CUresult.CUDA_ERROR_NO_DEVICE,
    driver.CUresult.CUDA_ERROR_DEVICE_UNAVAILABLE,
    driver.CUresult.CUDA_ERROR_STUB_LIBRARY,
    driver.CUresult.CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,
    driver.CUresult.CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE,
}
"""The statuses that mean that the machine lacks memory, a free GPU or a working driver. Any other is a crash."""


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a driver function, raise an error unless it succeeds, and return its results without the status."""
    try:
        status, *results = function(*arguments)
    except RuntimeError as error:  # The bindings raise it when the driver, or this function of it, is missing.
        raise MachineError(
            f"the driver lacks CUDA's {function.__name__} ({first_line(error)}): "
            f"update the driver, or run pip install '{cuda_bindings_requirement()}'"
        ) from error
    if status != driver.CUresult.CUDA_SUCCESS:
        error_type = MachineError if status in _MACHINE_LACKS else CrashError
        raise error_type(f"CUDA's {function.__name__} failed with {status.name}")
    return results[0] if len(results) == 1 else results


@cache
def _primary_context() -> Any:
    """Return the first visible GPU's primary context. TensorRT shares it, so it is kept for the life of the process."""
    call(driver.cuInit, 0)
    return call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, 0))


@contextmanager
def on_gpu() -> Iterator[None]:
    """Make the GPU's context current, and afterwards restore the thread's own, which may be torch's.

    Everything else in this module must be called inside this block, except `Stream.close`.
    """
    call(driver.cuCtxPushCurrent, _primary_context())
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()  # Its status is ignored, so that it cannot replace an error from the block.


def free_memory() -> int:
    """Return the bytes of GPU memory that are free."""
    return call(driver.cuMemGetInfo)[0]


def pci_bus_id() -> str:
    """Return the id by which NVML finds the GPU. NVML does not number GPUs as CUDA does."""
    return call(driver.cuDeviceGetPCIBusId, 32, call(driver.cuCtxGetDevice)).partition(b"\0")[0].decode()


def device_of(address: int) -> int:
    """Return the number of the GPU whose memory this is."""
    return call(driver.cuPointerGetAttribute, driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)


def _release(stream: Any, resources: list[_Resource]) -> None:
    """Wait for the stream, and destroy its resources.

    Statuses are ignored: after a fault on the GPU every call fails, which would hide the error that named the fault.
    """
    with suppress(MachineError), on_gpu():
        driver.cuStreamSynchronize(stream)
        for destroy, handle in reversed(resources):
            destroy(handle)


class Stream:
    """A stream that owns all that is created through it, and frees that when it is closed or garbage-collected."""

    def __init__(self) -> None:
        self._resources: list[_Resource] = []
        self._stream = self._create(driver.cuStreamDestroy, driver.cuStreamCreate, _NON_BLOCKING)
        self.handle = int(self._stream)
        self.close = weakref.finalize(self, _release, self._stream, self._resources)

    def _create(self, destroy: Callable[..., Any], create: Callable[..., Any], *arguments: object) -> Any:
        handle = call(create, *arguments)
        self._resources.append((destroy, handle))
        return handle

    def device_memory(self, size: int) -> int:
        """Allocate `size` bytes on the GPU, and return their address."""
        return int(self._create(driver.cuMemFree, driver.cuMemAlloc, max(size, 1)))

    def pinned_memory(self, size: int) -> NDArray[np.uint8]:
        """Allocate `size` bytes of page-locked host memory. The array must not be used once the stream is closed."""
        address = self._create(driver.cuMemFreeHost, driver.cuMemAllocHost, max(size, 1))
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(address)))

    def upload(self, address: int, array: NDArray[Any]) -> None:
        call(driver.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, self._stream)

    def download(self, array: NDArray[Any], address: int) -> None:
        call(driver.cuMemcpyDtoHAsync, array.ctypes.data, address, array.nbytes, self._stream)

    def copy_rows(self, target: tuple[int, int], source: tuple[int, int], row_bytes: int, rows: int) -> None:
        """Copy within the GPU. Each side is an address, and the bytes from the start of one row to the next."""
        copy = driver.CUDA_MEMCPY2D()
        # Unified addressing lets the driver find out whether the source is device, managed or mapped memory.
        copy.srcMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_UNIFIED
        copy.dstMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_DEVICE
        (copy.dstDevice, copy.dstPitch), (copy.srcDevice, copy.srcPitch) = target, source
        copy.WidthInBytes, copy.Height = row_bytes, rows
        call(driver.cuMemcpy2DAsync, copy, self._stream)

    def synchronize(self) -> None:
        call(driver.cuStreamSynchronize, self._stream)

    def wait_for(self, other: int) -> None:
        """Hold back this stream's later work until the work that is now on the stream with that handle is done."""
        event = call(driver.cuEventCreate, int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            call(driver.cuEventRecord, event, driver.CUstream(other))
            call(driver.cuStreamWaitEvent, self._stream, event, 0)
        finally:
            driver.cuEventDestroy(event)  # CUDA keeps it until the wait is over.

    def event(self) -> Any:
        return self._create(driver.cuEventDestroy, driver.cuEventCreate, 0)

    def record(self, event: Any) -> None:
        call(driver.cuEventRecord, event, self._stream)

    def milliseconds(self, start: Any, end: Any) -> float:
        """Wait for the event `end`, and return the time since the event `start`."""
        call(driver.cuEventSynchronize, end)
        return call(driver.cuEventElapsedTime, start, end)

    def capture(self, enqueue: Callable[[int], None]) -> Any:
        """Record what `enqueue` puts on the stream, without running it, and return a graph that can be launched."""
        # In this mode other threads, such as another detector's, stay free to allocate during the capture.
        call(driver.cuStreamBeginCapture, self._stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            enqueue(self.handle)
        except BaseException:
            # The capture must end. If that fails too, it is only because of this error, which has the reason.
            with suppress(MachineError):
                driver.cuGraphDestroy(call(driver.cuStreamEndCapture, self._stream))
            raise
        recording = call(driver.cuStreamEndCapture, self._stream)
        try:
            return self._create(driver.cuGraphExecDestroy, driver.cuGraphInstantiate, recording, 0)
        finally:
            driver.cuGraphDestroy(recording)

    def launch(self, graph: Any) -> None:
        call(driver.cuGraphLaunch, graph, self._stream)

    def destroy_graph(self, graph: Any) -> None:
        """Destroy a graph before the stream is closed. CUDA lets a launch that is under way finish."""
        self._resources[:] = [resource for resource in self._resources if resource[1] is not graph]
        call(driver.cuGraphExecDestroy, graph)
