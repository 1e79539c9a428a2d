"""Compiling the kernel library and the plugin for this machine, into the user's cache."""

import hashlib
import os
import re
import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock

from detrt.errors import MachineError
from detrt.files import MIB, scratch_folder
from detrt.files.full_disk import lack_of_room
from detrt.progress import Progress, silent
from detrt.system import cuda_install, machine
from detrt.system.caches import spare_cache, with_any_cache
from detrt.system.failures import failure, with_log
from detrt.system.machine import Headers, version_numbers
from detrt.system.tensorrt_install import installed_version

_KERNELS, _PLUGIN = "libdetrt_kernels.so", "libdetrt_plugin.so"
_ROOM_TO_COMPILE = 32 * MIB
_HEADERS_VERSION_FILE = "tensorrt-headers.txt"
_UNSUITABLE_TOOL = re.compile(r"CMake \S+ or higher is required|unsupported (gpu architecture|GNU version)", re.I)
"""What CMake and nvcc print when a tool is too old or too new. The machine then lacks a tool, and nothing crashed."""


@dataclass(frozen=True)
class Libraries:
    kernel_library: Path | None
    plugin_library: Path | None


def source_folder() -> Path:
    """Return the folder of the C++ sources, which is in the installed package or else is the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "native" if (package / "native").is_dir() else package.parents[1]


def _cache_folder(cache: Path | None = None) -> Path:
    """Return the folder for these sources, this GPU architecture, this major version of TensorRT and this nvcc."""
    root, digest = source_folder(), hashlib.sha256()
    for path in [root / "CMakeLists.txt", *sorted(p for p in (root / "plugin").rglob("*") if p.is_file())]:
        digest.update(path.read_bytes())
    gpu, tensorrt_major = machine.find_gpu(), (installed_version("tensorrt") or "none").split(".")[0]
    architecture = gpu.architecture if gpu else re.sub(r"\W+", "_", os.environ.get("CUDAARCHS") or "all")
    parent = (cache or machine.cache_folder()) / "plugin"
    prefix = f"{digest.hexdigest()[:12]}-sm-{architecture}-tensorrt-{tensorrt_major}-cuda-"
    try:
        version = cuda_install.require_nvcc().version
    except MachineError:
        # A machine that cannot compile, such as a container with a mounted cache, may use an earlier build.
        compiled = [library.parent.name.removeprefix(prefix) for library in parent.glob(f"{prefix}[0-9]*/{_KERNELS}")]
        version = max(filter(cuda_install.driver_supports, compiled), key=version_numbers, default="none")
    return parent / f"{prefix}{version}"


def _cache_folders() -> list[Path]:
    return [_cache_folder(cache) for cache in (machine.cache_folder(), spare_cache()) if cache]


def _libraries_in(folder: Path) -> Libraries:
    paths = (folder / _KERNELS, folder / _PLUGIN)
    return Libraries(*(path if os.access(path, os.R_OK) else None for path in paths))


def _is_current(folder: Path, headers: Headers | None) -> bool:
    found = _libraries_in(folder)
    if headers is None:
        return found.kernel_library is not None
    try:
        return found.plugin_library is not None and (folder / _HEADERS_VERSION_FILE).read_text() == headers.version
    except OSError:
        return False


def cached_libraries() -> Libraries:
    found = map(_libraries_in, _cache_folders())
    return max(found, key=lambda libraries: (bool(libraries.plugin_library), bool(libraries.kernel_library)))


def build_libraries(tensorrt_root: Path | None = None, progress: Progress = silent) -> Libraries:
    """Compile whatever the cache lacks. The plugin is left out if TensorRT's headers are not found."""
    headers = require_matching_headers(tensorrt_root)
    for folder in _cache_folders():
        if _is_current(folder, headers):  # This takes no lock, so a read-only cache serves what it has.
            return _libraries_in(folder)
    return with_any_cache(partial(_build_into, headers=headers, progress=progress), machine.cache_folder(), progress)


def _build_into(cache: Path, headers: Headers | None, progress: Progress) -> Libraries:
    folder = _cache_folder(cache)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not _is_current(folder, headers):
            what = (
                f"and the plugin for TensorRT {headers.version}" if headers else "alone, for lack of TensorRT's headers"
            )
            progress(f"Compiling the kernels {what}")
            _compile(folder, headers)
            (folder / _HEADERS_VERSION_FILE).write_text(headers.version if headers else "")
    return _libraries_in(folder)


def require_plugin(tensorrt_root: Path | None = None, progress: Progress = silent) -> Path:
    """Return the plugin library, and compile it first if the cache lacks it."""
    library = build_libraries(tensorrt_root, progress).plugin_library
    if library is None:
        raise MachineError(f"the plugin needs TensorRT's headers, which were not found: {machine.HEADERS_FIX}")
    return library


def require_matching_headers(tensorrt_root: Path | None = None) -> Headers | None:
    """Return TensorRT's headers, if there are any. Raise an error if they belong to another major version."""
    headers, tensorrt = machine.find_headers(tensorrt_root), installed_version("tensorrt")
    if headers and tensorrt and headers.version.split(".")[0] != tensorrt.split(".")[0]:
        raise MachineError(
            f"the headers in {headers.root} are TensorRT {headers.version}'s, and {tensorrt} is installed: "
            "set TENSORRT_ROOT to headers of the same major version"
        )
    return headers


def configure_command() -> list[str]:
    """Return the CMake command, without its folders, that sets up a build for this machine's GPU and driver."""
    if missing := [f"{name} ({fix})" for name, fix in machine.TOOL_FIXES.items() if machine.find_tool(name) is None]:
        raise MachineError(f"compiling the kernels needs {' and '.join(missing)}")
    gpu = machine.find_gpu()
    command = [str(machine.find_tool("cmake")), f"-DCMAKE_CUDA_COMPILER={cuda_install.require_nvcc().path}"]
    return command + ([f"-DCMAKE_CUDA_ARCHITECTURES={gpu.architecture}"] if gpu else [])


def _compile(folder: Path, headers: Headers | None) -> None:
    cmake, *settings = configure_command()
    settings += [f"-DTENSORRT_ROOT={headers.root}"] if headers else []
    with scratch_folder(folder) as build:
        _run_cmake([cmake, "-S", str(source_folder()), "-B", str(build), *settings], build)
        _run_cmake([cmake, "--build", str(build), "--parallel", str(os.cpu_count() or 1)], build)
        for name in (_KERNELS, _PLUGIN) if headers else (_KERNELS,):
            (build / name).replace(folder / name)


def _run_cmake(command: list[str], build: Path) -> None:
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    if process.returncode == 0:
        return
    if reason := lack_of_room(process.stdout):
        raise OSError(reason)
    # CMake and nvcc often fail on a full disk without saying so. This write then raises the error that does.
    (build / "room").write_bytes(bytes(_ROOM_TO_COMPILE))
    if unsuitable := _UNSUITABLE_TOOL.search(process.stdout):
        raise MachineError(
            with_log(f"this machine's tools cannot compile the kernels: {unsuitable[0]}", process.stdout)
        )
    raise failure("CMake failed:", process.stdout)
