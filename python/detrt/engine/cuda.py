"""A CUDA stream and what is allocated for it, through the driver's interface. Only a GPU can run this."""

import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from detrt.errors import MachineError

_NON_BLOCKING = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """What a driver function gives beside its status, which must be success."""
    status, *values = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise MachineError(f"CUDA's {function.__name__} failed with {status.name}")
    return values[0] if len(values) == 1 else values


@cache
def _context() -> Any:
    """The first visible GPU's primary context. TensorRT shares it, and keeps it for the life of the process."""
    call(driver.cuInit, 0)
    return call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, 0))


@contextmanager
def on_gpu() -> Iterator[None]:
    """Every other function here runs inside this. It leaves the thread's own context, such as torch's, as it was."""
    call(driver.cuCtxPushCurrent, _context())
    try:
        yield
    finally:
        call(driver.cuCtxPopCurrent)


def free_memory() -> int:
    return call(driver.cuMemGetInfo)[0]


def pci_bus_id() -> str:
    """What names the GPU to NVML, which numbers GPUs in its own way."""
    return call(driver.cuDeviceGetPCIBusId, 32, call(driver.cuCtxGetDevice)).partition(b"\0")[0].decode()


def _release(stream: Any, owned: ExitStack, graphs: ExitStack) -> None:
    with on_gpu(), owned, graphs:
        call(driver.cuStreamSynchronize, stream)


class Stream:
    """It frees all that it made when it is closed or collected."""

    def __init__(self) -> None:
        self._owned, self._graphs = ExitStack(), ExitStack()
        self._stream = self._make(driver.cuStreamDestroy, driver.cuStreamCreate, _NON_BLOCKING)
        self.handle = int(self._stream)
        self.close = weakref.finalize(self, _release, self._stream, self._owned, self._graphs)

    def _make(self, destroy: Callable[..., Any], create: Callable[..., Any], *arguments: object) -> Any:
        made = call(create, *arguments)
        self._owned.callback(call, destroy, made)
        return made

    def device_memory(self, size: int) -> int:
        return int(self._make(driver.cuMemFree, driver.cuMemAlloc, max(size, 1)))

    def pinned_memory(self, size: int) -> NDArray[np.uint8]:
        """It must not be used once the stream is closed."""
        address = self._make(driver.cuMemFreeHost, driver.cuMemAllocHost, max(size, 1))
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(address)))

    def upload(self, address: int, array: NDArray[Any]) -> None:
        call(driver.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, self._stream)

    def download(self, array: NDArray[Any], address: int) -> None:
        call(driver.cuMemcpyDtoHAsync, array.ctypes.data, address, array.nbytes, self._stream)

    def synchronize(self) -> None:
        call(driver.cuStreamSynchronize, self._stream)

    def event(self) -> Any:
        return self._make(driver.cuEventDestroy, driver.cuEventCreate, 0)

    def record(self, event: Any) -> None:
        call(driver.cuEventRecord, event, self._stream)

    def milliseconds(self, start: Any, end: Any) -> float:
        """Waits for `end`."""
        call(driver.cuEventSynchronize, end)
        return call(driver.cuEventElapsedTime, start, end)

    def capture(self, enqueue: Callable[[int], None]) -> Any:
        """A graph of what `enqueue` queues. It takes the place of the stream's last graph."""
        self._graphs.close()
        # Other threads, such as another detector's, stay free to allocate meanwhile.
        call(driver.cuStreamBeginCapture, self._stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            enqueue(self.handle)
        finally:
            graph = call(driver.cuStreamEndCapture, self._stream)
            self._graphs.callback(call, driver.cuGraphDestroy, graph)
        executable = call(driver.cuGraphInstantiate, graph, 0)
        self._graphs.callback(call, driver.cuGraphExecDestroy, executable)
        return executable

    def launch(self, graph: Any) -> None:
        call(driver.cuGraphLaunch, graph, self._stream)
