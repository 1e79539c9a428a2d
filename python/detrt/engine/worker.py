"""The calls into TensorRT, through Polygraphy. They run in a child process, whose environment picks the runtime."""

import importlib
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from polygraphy.backend import trt as backend
from polygraphy.logger import G_LOGGER

from detrt.engine.runner import deserialize
from detrt.errors import InputError, MachineError
from detrt.progress import Progress
from detrt.shapes import Shape


def version(module: str, _progress: Progress) -> str:
    return importlib.import_module(module).__version__


def _load(module: str) -> Any:
    G_LOGGER.module_severity, G_LOGGER.colors = G_LOGGER.WARNING, False
    return importlib.import_module(module)


def _parse(trt: Any, model: Path, plugin: Path | None, embed: bool) -> tuple[Any, Any, Any]:
    """A builder, its network and the parser that owns the weights. TensorRT is loaded, for the plugin to register."""
    logger = backend.get_trt_logger()
    builder, network = backend.create_network(strongly_typed=True)
    trt.init_libnvinfer_plugins(logger, "")
    if not embed:
        backend.load_plugins([str(plugin)] if plugin else [])
    elif not builder.get_plugin_registry().load_library(str(plugin)):  # As trtexec loads what it will embed.
        raise MachineError(f"TensorRT cannot load {plugin}")
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(model)):
        cause = parser.get_error(0).desc() if parser.num_errors else "it gives no reason"
        raise InputError(f"TensorRT cannot parse the graph ({cause})")
    return builder, network, parser


def _monitor(trt: Any, progress: Progress) -> Any:
    """Reports the builder's outermost phase. TensorRT may call it from several threads."""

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


def build(
    module: str,
    plugin: Path | None,
    embed: bool,
    model: Path,
    ranges: Mapping[str, Sequence[Shape]],
    timing_cache: Path,
    engine: Path,
    progress: Progress,
) -> None:
    """`ranges` has each input's smallest, usual and largest shape."""
    trt = _load(module)
    parsed = _parse(trt, model, plugin, embed)
    profile = backend.Profile()
    for name, shapes in ranges.items():
        profile.add(name, *shapes)
    config = backend.CreateConfig(
        profiles=[profile],
        load_timing_cache=str(timing_cache) if timing_cache.exists() else None,
        progress_monitor=_monitor(trt, progress),
    )(*parsed[:2])
    if embed:
        config.plugins_to_serialize = [str(plugin)]
    engine.write_bytes(backend.engine_bytes_from_network(parsed, config, save_timing_cache=str(timing_cache)))


def run(
    module: str,
    plugin: Path | None,
    host_code: bool,
    engine: Path,
    feeds: Sequence[dict[str, Any]],
    _progress: Progress,
) -> list[dict[str, Any]]:
    _load(module)
    with backend.TrtRunner(deserialize(module, engine, plugin, host_code)) as runner:
        # The runner reuses its output buffers.
        return [{name: array.copy() for name, array in runner.infer(feed).items()} for feed in feeds]
