"""A TensorRT engine in this process, as `Work` for a session. Only a GPU can run this."""

import ctypes
import importlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from detrt.engine import rtx
from detrt.engine.tensorrt_errors import checked, logger
from detrt.engine.work import VaryingOutputs
from detrt.errors import MachineError
from detrt.shapes import Shape
from detrt.tensors import TensorSpec


def load_engine(module: str, path: Path, plugin: Path | None, host_code: bool) -> "EngineWork":
    """Load an engine with the TensorRT in `module`. Polygraphy's loader is not used, since it allows all host code."""
    trt = importlib.import_module(module)
    if plugin:
        try:
            ctypes.CDLL(str(plugin))  # The library registers itself with the loaded TensorRT, once in a process.
        except OSError as error:
            raise MachineError(f"cannot load the plugin: {error}") from error
    trt.init_libnvinfer_plugins(logger(trt), "")
    runtime = checked("start", trt.Runtime, logger(trt))
    runtime.engine_host_code_allowed = host_code
    return EngineWork(trt, checked(f"load {path}", runtime.deserialize_cuda_engine, path.read_bytes()))


class EngineWork:
    def __init__(self, trt: Any, engine: Any) -> None:
        self._contexts: list[Any] = []  # It is set first so that it is freed first, before what the contexts use.
        self._trt, self._engine = trt, engine
        self._profiler: Any = None
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        dtypes = {name: np.dtype(trt.nptype(engine.get_tensor_dtype(name))).name for name in names}
        self.inputs: Mapping[str, TensorSpec] = {
            name: TensorSpec(dtypes[name], tuple(None if size < 0 else size for size in engine.get_tensor_shape(name)))
            for name in names
            if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
        }
        self.output_types: Mapping[str, str] = {name: dtypes[name] for name in names if name not in self.inputs}
        self.activation_bytes: int = engine.device_memory_size_v2
        self._context_factory: Callable[[], Any] = (
            rtx.ContextFactory(trt, engine)
            if rtx.is_rtx(trt)
            else partial(engine.create_execution_context, trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        )

    def create_context(self, activations: int) -> "EngineContext":
        context = checked("create an execution context", self._context_factory)
        context.set_device_memory(activations, self.activation_bytes)
        # Engines are built with detailed verbosity, for the inspector. Left at that level, it slows every enqueue.
        context.nvtx_verbosity = self._trt.ProfilingVerbosity.LAYER_NAMES_ONLY
        if self._profiler is not None:
            context.profiler = self._profiler
        self._contexts.append(context)
        return EngineContext(context, self, self._trt)

    def layer_descriptions(self) -> list[str]:
        """Return the engine inspector's JSON for each layer."""
        inspector, as_json = self._engine.create_engine_inspector(), self._trt.LayerInformationFormat.JSON
        return [inspector.get_layer_information(index, as_json) for index in range(self._engine.num_layers)]

    def report_layers(self, report: Callable[[str, float], None]) -> None:
        """Make every later `enqueue` wait for the GPU, and call `report` with each layer's name and milliseconds."""

        class Profiler(self._trt.IProfiler):  # type: ignore[name-defined]
            def report_layer_time(self, name: str, milliseconds: float) -> None:
                report(name, milliseconds)

        self._profiler = Profiler()
        for context in self._contexts:
            context.profiler = self._profiler


def output_allocator(trt: Any, outputs: VaryingOutputs, errors: list[MachineError]) -> Any:
    """Return the object that TensorRT calls during an inference, once it knows an output's size.

    TensorRT would only print an exception from it, so a failed allocation is added to `errors`.
    """

    class Allocator(trt.IOutputAllocator):
        def reallocate_output_async(self, name: str, _memory: int, size: int, _alignment: int, _stream: int) -> int:
            try:
                return outputs.reserve(name, size)  # CUDA aligns memory to the 256 bytes that TensorRT needs.
            except MachineError as error:
                errors.append(error)
                return 0  # A null pointer makes the inference fail.

        def notify_shape(self, name: str, shape: Sequence[int]) -> None:
            outputs.shapes[name] = tuple(shape)

    return Allocator()


class EngineContext:
    def __init__(self, context: Any, work: EngineWork, trt: Any) -> None:
        self._context, self._work, self._trt = context, work, trt
        self._allocation_errors: list[MachineError] = []

    def resize(self, batch: int) -> dict[str, Shape]:
        for name, spec in self._work.inputs.items():
            checked(f"take a batch of {batch}", self._context.set_input_shape, name, spec.at_batch(batch))
        return {name: tuple(self._context.get_tensor_shape(name)) for name in self._work.output_types}

    def bind(self, addresses: Mapping[str, int]) -> None:
        for name, address in addresses.items():
            checked(f"take the address of {name}", self._context.set_tensor_address, name, address)

    def bind_varying(self, names: Sequence[str], outputs: VaryingOutputs) -> None:
        allocator = output_allocator(self._trt, outputs, self._allocation_errors)
        for name in names:  # The context keeps the allocator alive.
            checked(f"take an allocator for {name}", self._context.set_output_allocator, name, allocator)

    def enqueue(self, stream: int) -> None:
        try:
            checked("run the engine", self._context.execute_async_v3, stream)
        finally:
            if self._allocation_errors:
                raise self._allocation_errors.pop()

    def can_capture(self, stream: int) -> bool:
        """Ordinary TensorRT cannot say beforehand. Its capture fails, and the context stays usable."""
        return not rtx.is_rtx(self._trt) or rtx.can_capture(self._context, stream)
