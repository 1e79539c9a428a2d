"""Choosing between TensorRT and TensorRT-RTX, and calling the one chosen."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from detrt.engine import worker
from detrt.engine.child import Result, in_child
from detrt.engine.machine import OLDEST_TENSORRT, Gpu, cache_folder, find_gpu, is_jetson, version_numbers
from detrt.errors import InputError, MachineError
from detrt.progress import Progress, silent
from detrt.shapes import BatchRange, Input

Module = Literal["tensorrt", "tensorrt_rtx"]

TITLES: dict[Module, str] = {"tensorrt": "TensorRT", "tensorrt_rtx": "TensorRT-RTX"}
RTX_FIX = "pip install tensorrt-rtx"
_RTX_ARCHITECTURES = (80, 86, 89, 120, 121)
"""Those on which an engine built with TensorRT-RTX's default settings loads."""


def tensorrt_fix() -> str:
    if is_jetson():
        return "sudo apt install python3-libnvinfer, and make the environment with venv --system-site-packages"
    return "pip install tensorrt-cu13, or tensorrt-cu12 for a CUDA 12 driver"


@cache
def installed_version(module: Module) -> str | None:
    """Asked of the module itself, since JetPack's and NVIDIA's archives are not pip's packages."""
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        return None
    return in_child(f"Importing {module}", partial(worker.version, module), {})


@dataclass(frozen=True)
class Runtime:
    module: Module
    version: str
    gpu: Gpu | None
    """The GPU on which its engines run here, if there is one."""

    def __str__(self) -> str:
        return f"{TITLES[self.module]} {self.version}" + (f" on {self.gpu.name}" if self.gpu else "")

    def _timing_cache(self, folder: Path | None) -> Path:
        """A file for each version and GPU, since TensorRT refuses another's."""
        folder = folder or cache_folder() / "timing"
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder} cannot be the timing cache's folder: {error.strerror}") from error
        return folder / (re.sub(r"[^\w.]+", "-", str(self)) + ".cache")

    def build(
        self,
        model: Path,
        inputs: Mapping[str, Input],
        batch: BatchRange,
        plugin: Path | None,
        timing_folder: Path | None,
        engine: Path,
        progress: Progress,
        *,
        embed: bool = False,
    ) -> None:
        timing_cache = self._timing_cache(timing_folder)
        ranges = {name: [given.at_batch(size) for size in astuple(batch)] for name, given in inputs.items()}
        self._call("Building", worker.build, (plugin, embed, model, ranges, timing_cache, engine), progress)

    def run(
        self, engine: Path, plugin: Path | None, feeds: Sequence[dict[str, Any]], *, host_code: bool = False
    ) -> list[dict[str, Any]]:
        return self._call("Running the engine", worker.run, (plugin, host_code, engine, feeds))

    def _call(
        self, what: str, job: Callable[..., Result], arguments: tuple[object, ...], progress: Progress = silent
    ) -> Result:
        environment = {"POLYGRAPHY_USE_TENSORRT_RTX": str(int(self.module == "tensorrt_rtx"))}
        return in_child(f"{what} with {self}", partial(job, self.module, *arguments), environment, progress)


def find_runtime(module: Module) -> Runtime | None:
    if not (version := installed_version(module)):
        return None
    gpu = find_gpu()
    if module == "tensorrt_rtx":
        return Runtime(module, version, gpu if gpu and gpu.architecture in _RTX_ARCHITECTURES else None)
    if version_numbers(version) < OLDEST_TENSORRT:
        raise MachineError(
            f"TensorRT {version} is too old: detrt needs the IPluginV3 interface and the strongly typed networks of "
            "TensorRT 10.3 or later (JetPack 6.1 or later)"
        )
    return Runtime(module, version, gpu)


def choose_runtime() -> Runtime:
    """TensorRT where there is a GPU. Otherwise TensorRT-RTX, which builds without one."""
    gpu = find_gpu()
    if runtime := (gpu and find_runtime("tensorrt")) or find_runtime("tensorrt_rtx"):
        return runtime
    if gpu:
        raise MachineError(f"TensorRT is not installed: {tensorrt_fix()}")
    raise MachineError(f"there is no GPU, and TensorRT-RTX, which builds without one, is not installed: {RTX_FIX}")
