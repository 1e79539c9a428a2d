"""From an RT-DETR checkpoint or ONNX file to a TensorRT engine that is checked against the original."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from detrt.errors import CrashError, DetrtError, InputError, MachineError, ParityError

if TYPE_CHECKING:
    from detrt.api.build import build
    from detrt.api.compare import compare
    from detrt.api.deepstream import build_for_deepstream
    from detrt.api.detect import Detector, UnreadableImagesError, detect, detect_stream
    from detrt.api.evaluate import evaluate
    from detrt.api.export import export
    from detrt.api.inspect import inspect
    from detrt.api.parity import check_parity
    from detrt.api.plugin import build_plugin
    from detrt.api.profile import profile
    from detrt.api.swap import swap
    from detrt.api.triton import write_triton_model
    from detrt.options import (
        BuildOptions,
        CheckOptions,
        CompareOptions,
        DeepStreamOptions,
        DetectOptions,
        EngineOptions,
        EvalOptions,
        ExportOptions,
        ModelOptions,
        ParityOptions,
        ProfileOptions,
        RunOptions,
        SwapOptions,
        TimingOptions,
        TritonOptions,
    )
    from detrt.system.doctor import doctor

__all__ = [
    "BuildOptions",
    "CheckOptions",
    "CompareOptions",
    "CrashError",
    "DeepStreamOptions",
    "DetectOptions",
    "Detector",
    "DetrtError",
    "EngineOptions",
    "EvalOptions",
    "ExportOptions",
    "InputError",
    "MachineError",
    "ModelOptions",
    "ParityError",
    "ParityOptions",
    "ProfileOptions",
    "RunOptions",
    "SwapOptions",
    "TimingOptions",
    "TritonOptions",
    "UnreadableImagesError",
    "build",
    "build_for_deepstream",
    "build_plugin",
    "check_parity",
    "compare",
    "detect",
    "detect_stream",
    "doctor",
    "evaluate",
    "export",
    "inspect",
    "profile",
    "swap",
    "write_triton_model",
]

_MODULES = {
    "Detector": "api.detect",
    "UnreadableImagesError": "api.detect",
    "detect": "api.detect",
    "detect_stream": "api.detect",
    "evaluate": "api.evaluate",
    "profile": "api.profile",
    "compare": "api.compare",
    "write_triton_model": "api.triton",
    "build": "api.build",
    "build_for_deepstream": "api.deepstream",
    "build_plugin": "api.plugin",
    "check_parity": "api.parity",
    "doctor": "system.doctor",
    "export": "api.export",
    "inspect": "api.inspect",
    "swap": "api.swap",
}
"""The module that defines each public name. The names that are not listed are in `options`."""


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that importing any part of detrt needs no other package."""
    if name not in __all__:
        raise AttributeError(f"module 'detrt' has no attribute {name!r}")
    return getattr(import_module(f"detrt.{_MODULES.get(name, 'options')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
