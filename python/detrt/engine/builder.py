"""Building an engine through Polygraphy, in a child process whose environment picks TensorRT or TensorRT-RTX."""

import importlib
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

from polygraphy.backend import trt as backend
from polygraphy.logger import G_LOGGER

from detrt.engine import rtx, timing_cache
from detrt.errors import CrashError, InputError
from detrt.progress import Progress
from detrt.shapes import BatchRange, Shape
from detrt.system.child_process import in_child
from detrt.system.tensorrt_install import Runtime
from detrt.tensors import TensorSpec

_MAX_PARSER_ERRORS = 5
_UNKNOWN_OPERATOR = "Plugin not found"
"""The parser looks for a plugin whenever it does not know an operator, and reports only that it found none."""
_NO_KERNEL = re.compile(r"(\S+) has no runners that implement it")
"""The parser takes some operators that the builder cannot run, which it reports as an internal error."""


def build_engine(
    runtime: Runtime,
    model: Path,
    inputs: Mapping[str, TensorSpec],
    batch: BatchRange,
    engine: Path,
    progress: Progress,
    *,
    plugin: Path | None = None,
    embed_plugin: bool = False,
    timing_folder: Path | None = None,
) -> None:
    """Build the ONNX file `model` into the file `engine`, in a child process."""
    ranges = {name: [spec.at_batch(size) for size in astuple(batch)] for name, spec in inputs.items()}
    cache = timing_cache.path_for(runtime, timing_folder)
    job = partial(_build, runtime.module, plugin, embed_plugin, model, ranges, timing_cache.read(cache))
    environment = {"POLYGRAPHY_USE_TENSORRT_RTX": str(int(runtime.is_rtx))}
    try:
        plan, timings = in_child(f"Building with {runtime}", job, environment, progress)
    except CrashError as error:
        if not (found := _NO_KERNEL.search(str(error))):
            raise
        raise InputError(
            f"{runtime} has no kernel for the layer {found[1]}. TensorRT-RTX has none for NonMaxSuppression, for one: "
            "export the model without that operator, or build with ordinary TensorRT"
        ) from error
    engine.write_bytes(plan)
    timing_cache.save(timings, cache, progress)


def _parse(trt: Any, model: Path, plugin: Path | None, embed: bool) -> tuple[Any, Any, Any]:
    """Return a builder, its network, and the parser, which owns the weights and so must outlive the build."""
    logger = backend.get_trt_logger()
    builder, network = backend.create_network(strongly_typed=True)
    trt.init_libnvinfer_plugins(logger, "")
    if not embed:
        backend.load_plugins([str(plugin)] if plugin else [])
    elif not builder.get_plugin_registry().load_library(str(plugin)):  # trtexec loads what it embeds in this way.
        raise CrashError(f"TensorRT cannot load {plugin}")
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(model)):
        # An operator that fails usually fails in every layer, so only its first node is named.
        causes: dict[str, str] = {}
        for parser_error in map(parser.get_error, range(parser.num_errors)):
            causes.setdefault(parser_error.node_operator(), _describe(parser_error))
        summary = "; ".join(list(causes.values())[:_MAX_PARSER_ERRORS]) or "it gives no reason"
        raise InputError(f"TensorRT cannot parse the graph ({summary})")
    return builder, network, parser


def _describe(parser_error: Any) -> str:
    """Name the operator and the node, which the parser's own description leaves out."""
    operator, reason = parser_error.node_operator(), parser_error.desc().strip().partition("\n")[0]
    if not operator:
        return reason
    if _UNKNOWN_OPERATOR in reason:
        reason = "this version of TensorRT has neither such an operator nor a plugin of that name"
    elif reason == "false":  # This is all that the parser says of an operator that it knows and has not implemented.
        reason = "this version of TensorRT does not support the operator"
    node = repr(parser_error.node_name()) if parser_error.node_name() else f"number {parser_error.node()}"
    return f"{operator} node {node}: {reason}"


def _monitor(trt: Any, progress: Progress) -> Any:
    """Return a monitor that reports the builder's outermost phase. TensorRT may call it from several threads."""

    class Monitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            super().__init__()
            self.steps: dict[str, int] = {}
            self.lock = threading.Lock()

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            if not parent:
                self.steps[phase] = steps

        def step_complete(self, phase: str, step: int) -> bool:
            if phase in self.steps:
                with self.lock:
                    progress(f"{phase}: step {step + 1} of {self.steps[phase]}")
            return True

        def phase_finish(self, phase: str) -> None:
            self.steps.pop(phase, None)

    return Monitor()


def _build(
    module: str,
    plugin: Path | None,
    embed: bool,
    model: Path,
    ranges: Mapping[str, Sequence[Shape]],
    timings: bytes,
    progress: Progress,
) -> tuple[bytes, bytes]:
    """Return the engine and the timing cache, in the child process.

    `ranges` has each input's smallest, usual and largest shape, and `timings` is an earlier build's timing cache.
    """
    G_LOGGER.module_severity, G_LOGGER.colors = G_LOGGER.WARNING, False
    trt = importlib.import_module(module)
    builder, network, parser = _parse(trt, model, plugin, embed)
    profile = backend.Profile()
    for name, shapes in ranges.items():
        profile.add(name, *shapes)
    config = backend.CreateConfig(profiles=[profile], progress_monitor=_monitor(trt, progress))(builder, network)
    for content in (timings, b""):  # A damaged cache is replaced by an empty one.
        cache = config.create_timing_cache(content)
        if cache is not None and config.set_timing_cache(cache, ignore_mismatch=False):
            break
    if rtx.is_rtx(trt):
        rtx.configure_build(trt, config)
    if embed:
        config.plugins_to_serialize = [str(plugin)]
    plan = backend.engine_bytes_from_network((builder, network, parser), config)
    return bytes(plan), bytes(cache.serialize())
