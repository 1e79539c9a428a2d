"""The packages that only some commands need."""

import shlex
from collections.abc import Mapping
from importlib.util import find_spec

from detrt.errors import MachineError

PYTORCH = {"torch": "torch>=2.6", "transformers": "transformers", "safetensors": "safetensors"}
TIMM = {"timm": "timm"}
"""Older folders of DETR and its descendants name one of this package's backbones."""


def is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent package is missing.
        return False


def missing(packages: Mapping[str, str]) -> str:
    """What to tell pip. `packages` has the package of each module."""
    return shlex.join(sorted({package for module, package in packages.items() if not is_installed(module)}))


def require_packages(purpose: str, packages: Mapping[str, str]) -> None:
    if lacking := missing(packages):
        raise MachineError(f"{purpose} needs {lacking}: run pip install {lacking}")
