"""detrt's `Work` on the CPU, on the streams and in the memory of the stand-in driver."""

import ctypes
import functools
import hashlib
import inspect
import math
import os
import shutil
from pathlib import Path

import numpy as np

from detrt.tensors import TensorSpec
from stand_in import driver

GRAPHS_FOLDER = "STAND_IN_GRAPHS"
"""The environment variable that names the folder in which each engine's graph is kept."""


def device_array(address, shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


def write_outputs(results, addresses):
    for name, array in results.items():
        device_array(addresses[name], array.shape, array.dtype)[...] = array


class FunctionWork:
    """Runs a function from input arrays to output arrays."""

    activation_bytes = 256

    def __init__(self, inputs, function):
        self.inputs, self.function, self.contexts = inputs, function, []
        example = function({name: np.ones(spec.at_batch(1), spec.dtype) for name, spec in inputs.items()})
        self.output_types = {name: array.dtype.name for name, array in example.items()}
        self.row_shapes = {name: array.shape[1:] for name, array in example.items()}

    def create_context(self, activations):
        self.contexts.append(FunctionContext(self, activations))
        return self.contexts[-1]


class FunctionContext:
    """Fails where a session breaks the rules of detrt's `ExecutionContext`."""

    def __init__(self, work, activations):
        self.work, self.activations, self.enqueues = work, activations, 0

    def resize(self, batch):
        self.input_shapes = {name: spec.at_batch(batch) for name, spec in self.work.inputs.items()}
        self.has_run = False
        return {name: (batch, *shape) for name, shape in self.work.row_shapes.items()}

    def bind(self, addresses):
        self.addresses = addresses

    def can_capture(self, stream):
        return True

    def enqueue(self, stream):
        from detrt.engine import cuda

        if not self.has_run:  # The first inference at a shape waits for the stream, and so cannot be captured.
            cuda.call(cuda.driver.cuStreamSynchronize, stream)
        self.has_run, self.enqueues = True, self.enqueues + 1
        shapes = self.input_shapes

        def infer():
            assert shapes is self.input_shapes, "the context was resized after this inference was enqueued or captured"
            device_array(self.activations, (self.work.activation_bytes,), "uint8").fill(0)
            write_outputs(self.work.function(self.feeds(shapes)), self.addresses)

        driver.launch(stream, infer)

    def feeds(self, shapes):
        inputs = self.work.inputs.items()
        return {name: device_array(self.addresses[name], shapes[name], spec.dtype) for name, spec in inputs}


class VaryingWork(FunctionWork):
    """Runs a function some of whose outputs have a first dimension that depends on the data."""

    def __init__(self, inputs, function, varying):
        super().__init__(inputs, function)
        self.varying = varying

    def create_context(self, activations):
        return VaryingContext(self, activations)


class VaryingContext(FunctionContext):
    def resize(self, batch):
        shapes = super().resize(batch)
        return shapes | {name: (-1, *shapes[name][1:]) for name in self.work.varying}

    def bind_varying(self, names, outputs):
        assert list(names) == self.work.varying
        self.outputs = outputs

    def enqueue(self, stream):
        """It waits for the inputs to learn the sizes, and leaves the writing of the results to the stream."""
        from detrt.engine import cuda

        cuda.call(cuda.driver.cuStreamSynchronize, stream)
        results, addresses = self.work.function(self.feeds(self.input_shapes)), dict(self.addresses)
        for name in self.work.varying:
            addresses[name] = self.outputs.reserve(name, max(results[name].nbytes, 1))
            self.outputs.shapes[name] = results[name].shape
        driver.launch(stream, lambda: write_outputs(results, addresses))


class GraphWork(FunctionWork):
    """Takes the place of `EngineWork`. It runs the graph that an engine was built from, as one layer."""

    LAYER = "the whole graph"

    def __init__(self, path):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        # Its fused integer kernels saturate on some CPUs, which no engine does.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        session = onnxruntime.InferenceSession(path, options)
        names = [output.name for output in session.get_outputs()]
        self._report = None

        def infer(feeds):
            if self._report:
                self._report(self.LAYER, 1.0)
            return dict(zip(names, session.run(names, feeds), strict=True))

        super().__init__({tensor.name: _spec(tensor) for tensor in session.get_inputs()}, infer)

    def layer_descriptions(self):
        return [f'"{self.LAYER}"']

    def report_layers(self, report):
        self._report = report


def _spec(tensor):
    dtype = tensor.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) else None for size in tensor.shape)
    return TensorSpec("float32" if dtype == "float" else dtype, shape)


def graph_of(engine):
    return _graph_of_plan(Path(engine).read_bytes())


def _graph_of_plan(plan):
    """Return the path at which an engine's graph is kept. Engines are moved, so it goes by their content."""
    return Path(os.environ[GRAPHS_FOLDER], hashlib.sha256(plan).hexdigest() + ".onnx")


def run_engines_on_the_cpu(patch=setattr):
    """Engines are still built by TensorRT-RTX. But each one's graph is kept, and is what runs when it is loaded."""
    from detrt.engine import builder, execution

    build = builder._build

    @functools.wraps(build)  # It is sent to a child process by name.
    def build_and_keep_graph(*arguments):
        plan, timings = build(*arguments)
        shutil.copy(inspect.signature(build).bind(*arguments).arguments["model"], _graph_of_plan(plan))
        return plan, timings

    patch(builder, "_build", build_and_keep_graph)
    patch(execution, "load_engine", lambda module, path, plugin, host_code: GraphWork(graph_of(path)))


def put_cpu_kernels_on_streams():
    """The CPU build of the kernels runs as soon as it is called. Make it wait its turn on the stream."""
    from detrt.model.kernel_library import KernelLibrary

    launch = KernelLibrary.launch

    def launch_on_stream(library, attention, sizes, addresses, stream):
        driver.launch(stream, lambda: launch(library, attention, sizes, addresses))

    KernelLibrary.launch = launch_on_stream
