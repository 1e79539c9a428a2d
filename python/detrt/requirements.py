"""The packages that only some commands need."""

from importlib.util import find_spec

from detrt.errors import MachineError

PYTORCH_PACKAGES = ("torch", "transformers", "safetensors")
PYTORCH_FIX = "pip install 'detrt[export]'"


def missing_pytorch_packages() -> list[str]:
    return [name for name in PYTORCH_PACKAGES if find_spec(name) is None]


def require_pytorch() -> None:
    if missing := missing_pytorch_packages():
        raise MachineError(
            f"a checkpoint needs {' and '.join(missing)}: run {PYTORCH_FIX}, or bring an ONNX file from another machine"
        )
