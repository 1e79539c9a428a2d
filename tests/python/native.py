"""The libraries that CMake built for the tests."""

import pytest

from detrt.system.cuda_install import require_nvcc
from detrt.system.machine import version_numbers


def built_library(folder, name):
    if not (folder / name).exists():
        pytest.skip(f"needs {folder / name}: build it with -DDETRT_BUILD_TESTS=ON")
    return folder / name


def quick_compile_flags():
    """A library that is never run need not be optimized, which takes most of nvcc's time."""
    return "--Ofast-compile=max" if version_numbers(require_nvcc().version)[0] >= 13 else ""
