"""The optional packages that running, scoring and reporting need."""

import shlex
from collections.abc import Mapping
from importlib.util import find_spec

from detrt.engine.machine import cuda_major
from detrt.errors import MachineError


def is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent package is missing.
        return False


def require_packages(purpose: str, packages: Mapping[str, str]) -> None:
    """`packages` has what to tell pip for each module."""
    if missing := shlex.join(sorted({package for module, package in packages.items() if not is_installed(module)})):
        raise MachineError(f"{purpose} needs {missing}: run pip install {missing}")


def cuda_bindings_requirement() -> str:
    """Left to itself, pip takes the bindings of a newer CUDA than JetPack 6 has."""
    return f"cuda-bindings=={major}.*" if (major := cuda_major()) else "cuda-bindings"


def require_cuda_bindings() -> None:
    require_packages("running on the GPU", {"cuda.bindings": cuda_bindings_requirement()})
