"""What this machine has, what it lacks, and what fixes each lack."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from detrt import requirements
from detrt.errors import DetrtError
from detrt.system import cuda_install, machine, plugin, tensorrt_install


@dataclass(frozen=True)
class Finding:
    name: str
    found: str | None
    """The version or the path of what was found, or None if the machine lacks it."""
    needed_for: str
    fix: str | None


@dataclass(frozen=True)
class Diagnosis:
    kernel_library: Path | None
    plugin_library: Path | None
    findings: list[Finding]


def doctor() -> Diagnosis:
    """Look at this machine. Nothing is built or changed."""
    try:
        libraries = plugin.cached_libraries()
    except DetrtError:  # TensorRT does not import, which its own finding reports.
        libraries = plugin.Libraries(None, None)
    headers = _finding(
        "TensorRT's headers",
        lambda: (found := machine.find_headers()) and f"{found.version} in {found.root}",
        "compiling the plugin",
        machine.HEADERS_FIX,
    )
    plugin_fix = "detrt plugin build" if headers.found else "get TensorRT's headers, and then run detrt plugin build"
    findings = [
        _finding(
            "GPU",
            lambda: (gpu := machine.find_gpu()) and f"{gpu.name} (sm_{gpu.architecture})",
            "running and checking engines",
            "install NVIDIA's driver; start a container with --gpus all",
        ),
        _finding("TensorRT", partial(_version, "tensorrt"), "engines for this GPU", tensorrt_install.tensorrt_fix()),
        _finding("TensorRT-RTX", partial(_version, "tensorrt_rtx"), "building without a GPU", tensorrt_install.RTX_FIX),
        _finding(
            "CUDA's Python bindings",
            lambda: requirements.is_installed("cuda.bindings") and f"for CUDA {cuda_install.require_cuda_bindings()}",
            "running and checking engines",
            f"pip install '{machine.cuda_bindings_requirement()}'",
        ),
        _finding(
            "PyTorch and transformers",
            lambda: None if requirements.missing(requirements.PYTORCH) else "installed",
            "checkpoints and demo",
            f"pip install {requirements.missing(requirements.PYTORCH)}",
        ),
        *(
            _finding(name, partial(_usable_tool, name), "compiling the kernels", fix)
            for name, fix in machine.TOOL_FIXES.items()
        ),
        headers,
        _finding("Kernel library", lambda: libraries.kernel_library, "calling the kernel from C", "detrt plugin build"),
        _finding("Plugin library", lambda: libraries.plugin_library, "engines with the plugin", plugin_fix),
    ]
    return Diagnosis(libraries.kernel_library, libraries.plugin_library, findings)


def _version(module: tensorrt_install.Module) -> str | None:
    runtime = tensorrt_install.find_runtime(module)
    return runtime.version if runtime else None


def _usable_tool(name: str) -> Path | None:
    path = machine.find_tool(name)
    return cuda_install.require_nvcc().path if path and name == "nvcc" else path


def _finding(name: str, probe: Callable[[], object], needed_for: str, fix: str) -> Finding:
    """`probe` returns what the machine has. If the machine lacks it, it returns nothing, or raises the reason."""
    try:
        result = probe()
    except DetrtError as error:
        return Finding(name, None, needed_for, f"{fix} ({error})")
    return Finding(name, str(result), needed_for, None) if result else Finding(name, None, needed_for, fix)
