"""From an RT-DETR checkpoint or ONNX file to a TensorRT engine that is checked against the original."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from detrt.errors import DetrtError, InputError, MachineError, ParityError
from detrt.options import BuildOptions, CheckOptions, ExportOptions, ModelOptions, ParityOptions, SwapOptions

if TYPE_CHECKING:
    from detrt.api.build import build
    from detrt.api.export import export
    from detrt.api.parity import check_parity
    from detrt.api.plugin import build_plugin
    from detrt.api.swap import swap
    from detrt.engine.doctor import doctor

__all__ = [
    "BuildOptions",
    "CheckOptions",
    "DetrtError",
    "ExportOptions",
    "InputError",
    "MachineError",
    "ModelOptions",
    "ParityError",
    "ParityOptions",
    "SwapOptions",
    "build",
    "build_plugin",
    "check_parity",
    "doctor",
    "export",
    "swap",
]

_HOMES = {
    "build": "api.build",
    "build_plugin": "api.plugin",
    "check_parity": "api.parity",
    "doctor": "engine.doctor",
    "export": "api.export",
    "swap": "api.swap",
}


def __getattr__(name: str) -> Any:
    """The functions load on first use, so that a command imports only what it needs."""
    if name not in _HOMES:
        raise AttributeError(f"module 'detrt' has no attribute {name!r}")
    return getattr(import_module(f"detrt.{_HOMES[name]}"), name)
