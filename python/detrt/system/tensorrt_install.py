"""Finding the installed TensorRT or TensorRT-RTX, and choosing between them."""

from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Literal

from detrt.errors import MachineError
from detrt.progress import Progress
from detrt.system.child_process import in_child
from detrt.system.cuda_install import require_cuda_bindings
from detrt.system.machine import OLDEST_TENSORRT, Gpu, find_gpu, is_jetson, version_numbers

Module = Literal["tensorrt", "tensorrt_rtx"]

TITLES: dict[Module, str] = {"tensorrt": "TensorRT", "tensorrt_rtx": "TensorRT-RTX"}
RTX_FIX = "pip install tensorrt-rtx"
_RTX_ARCHITECTURES = (80, 86, 89, 120, 121)
"""The GPU architectures that can load an engine which TensorRT-RTX built with its default settings."""


def tensorrt_fix() -> str:
    if is_jetson():
        return "sudo apt install python3-libnvinfer, and make the environment with venv --system-site-packages"
    return "pip install tensorrt-cu13, or tensorrt-cu12 for a CUDA 12 driver"


@cache
def installed_version(module: Module) -> str | None:
    """Import the module in a child process and return its version. pip does not know JetPack's TensorRT."""
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        return None
    return in_child(f"Importing {module}", partial(_import_version, module), {})


def _import_version(module: Module, _progress: Progress) -> str:
    return import_module(module).__version__


@dataclass(frozen=True)
class Runtime:
    """An installed TensorRT or TensorRT-RTX."""

    module: Module
    version: str
    gpu: Gpu | None
    """The GPU on which its engines run here, if there is one."""

    @property
    def is_rtx(self) -> bool:
        return self.module == "tensorrt_rtx"

    def __str__(self) -> str:
        return f"{TITLES[self.module]} {self.version}" + (f" on {self.gpu.name}" if self.gpu else "")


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
    """Choose what builds engines here: TensorRT if there is a GPU, or else TensorRT-RTX, which needs none."""
    gpu = find_gpu()
    if runtime := (gpu and find_runtime("tensorrt")) or find_runtime("tensorrt_rtx"):
        if runtime.gpu:
            require_cuda_bindings()  # The new engine will be checked on the GPU, so a lack is named before the build.
        return runtime
    if gpu:
        raise MachineError(f"TensorRT is not installed: {tensorrt_fix()}")
    raise MachineError(f"there is no GPU, and TensorRT-RTX, which builds without one, is not installed: {RTX_FIX}")
