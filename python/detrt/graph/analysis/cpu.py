"""Running a model in ONNX Runtime, on the CPU. No other module imports ONNX Runtime."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType

import onnx

from detrt.errors import OutOfMemoryError, RunError, first_line, is_out_of_memory
from detrt.graph.analysis.query_chunks import run_attention_in_chunks
from detrt.system.cpu_cores import require_all_cores_online
from detrt.tensors import Arrays

Function = Callable[[Arrays], Arrays]
"""A function from a model's inputs to its outputs."""

_NOISE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code returned |/onnxruntime_src/\S+ .*?\) ")
"""ONNX Runtime's messages hold status codes and places in its own source, which mean nothing to our users."""
_LOG_FATAL_ONLY = 4
_UNSAFE_OPTIMIZERS = ["QDQPropagationTransformer"]
"""This aborts the process if a loop reads a dequantized tensor. It changes no results."""


@cache
def onnx_runtime() -> ModuleType:
    """Import ONNX Runtime, unless that would abort the process."""
    require_all_cores_online()
    import onnxruntime

    return onnxruntime


def cpu_function(model: onnx.ModelProto, *, for_analysis: bool = False, arena: bool = True) -> Function:
    """Load a model to run it. This changes `model`, which is therefore one that was exported for the purpose.

    With `for_analysis`, every node runs as it is written and in the order written, and each tensor is freed at once.
    The `arena` saves the time of taking memory from the system again and again, but can nearly double the peak.
    """
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.log_severity_level = _LOG_FATAL_ONLY
    options.intra_op_num_threads = thread_limit()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Fused into integer kernels, Q/DQ nodes would saturate on some CPUs, and would not round as the graph says.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.enable_cpu_mem_arena = arena
    if for_analysis:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.execution_order = runtime.ExecutionOrder.PRIORITY_BASED
        options.enable_mem_pattern = options.enable_mem_reuse = False
    run_attention_in_chunks(model)
    with _explained_failures():
        session = runtime.InferenceSession(
            model.SerializeToString(),
            options,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=_UNSAFE_OPTIMIZERS,
        )
    names = [output.name for output in session.get_outputs()]

    def run(feeds: Arrays) -> Arrays:
        with _explained_failures():
            return dict(zip(names, session.run(names, feeds), strict=True))

    return run


def thread_limit() -> int:
    """Follow OMP_NUM_THREADS, as PyTorch and NumPy do. Zero is a thread for each core."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() else 0


@contextmanager
def _explained_failures() -> Iterator[None]:
    state = onnx_runtime().capi.onnxruntime_pybind11_state
    refusals = state.Fail, state.InvalidArgument, state.InvalidGraph, state.NotImplemented, state.RuntimeException
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise OutOfMemoryError("running the graph on the CPU") from error
        if not isinstance(error, refusals):
            raise
        message = first_line(Exception(_NOISE.sub("", str(error))))
        raise RunError(f"ONNX Runtime cannot run the graph: {message}") from error
