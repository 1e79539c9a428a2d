"""The calls into TensorRT, through Polygraphy. They run in a child process, whose environment picks the runtime."""

import importlib
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from polygraphy.backend import trt as backend
from polygraphy.exception import PolygraphyException
from polygraphy.logger import G_LOGGER

from detrt.errors import InputError, first_line
from detrt.progress import Progress
from detrt.shapes import Shape


def version(module: str, _progress: Progress) -> str:
    return importlib.import_module(module).__version__


def _load(module: str, plugin: Path | None) -> Any:
    """TensorRT comes first, since the plugin registers with the TensorRT that the process has loaded."""
    G_LOGGER.module_severity, G_LOGGER.colors = G_LOGGER.WARNING, False
    trt = importlib.import_module(module)
    backend.load_plugins([str(plugin)] if plugin else [])
    return trt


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
    model: Path,
    ranges: Mapping[str, Sequence[Shape]],
    timing_cache: Path,
    engine: Path,
    progress: Progress,
) -> None:
    """`ranges` has each input's smallest, usual and largest shape."""
    trt = _load(module, plugin)
    try:
        network = backend.network_from_onnx_path(str(model), strongly_typed=True)
    except PolygraphyException as error:
        raise InputError(f"TensorRT cannot parse the graph ({first_line(error)})") from error
    profile = backend.Profile()
    for name, shapes in ranges.items():
        profile.add(name, *shapes)
    config = backend.CreateConfig(
        profiles=[profile],
        load_timing_cache=str(timing_cache) if timing_cache.exists() else None,
        progress_monitor=_monitor(trt, progress),
    )
    engine.write_bytes(backend.engine_bytes_from_network(network, config, save_timing_cache=str(timing_cache)))


def run(
    module: str, plugin: Path | None, engine: Path, feeds: Sequence[dict[str, Any]], _progress: Progress
) -> list[dict[str, Any]]:
    _load(module, plugin)
    with backend.TrtRunner(backend.engine_from_bytes(engine.read_bytes())) as runner:
        # The runner reuses its output buffers.
        return [{name: array.copy() for name, array in runner.infer(feed).items()} for feed in feeds]
