"""Reading a file of `torch.save` without running any code that it names."""

import pickle
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch._utils import _rebuild_tensor_v2

from detrt.errors import InputError
from detrt.files import GIB, check_file

MAX_CHECKPOINT_BYTES = 8 * GIB
_SUFFIXES = "Other files are known by their suffix: .onnx, .engine or .npz"


class Pickled(NamedTuple):
    content: Any
    skipped: list[str]
    """These are the classes and functions that the file names, and that were neither imported nor called."""


class _Placeholder(dict[Any, Any]):
    """This stands for an object of any class. It keeps the entries of a dictionary, and forgets everything else."""

    __slots__ = ()
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: object, **keywords: object) -> None:
        super().__init__()

    def _forget(self, *arguments: object) -> None:
        pass

    __setstate__ = __call__ = append = extend = add = _forget


def load_pickled(path: Path) -> Pickled:
    check_file(path, MAX_CHECKPOINT_BYTES)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch warns of pickle protocols that it does not write itself.
            try:
                return Pickled(torch.load(path, map_location="cpu", weights_only=True), [])
            except pickle.UnpicklingError:
                if not zipfile.is_zipfile(path):
                    raise
                return _load_with_placeholders(path)
    except pickle.UnpicklingError as error:
        if "GLOBAL" in str(error):
            raise InputError(
                f"{path} holds objects in the format of PyTorch before 1.6, and detrt runs no code from a file: "
                "load it in its own project, and save it again"
            ) from error
        raise InputError(f"{path} is not a PyTorch checkpoint, or is damaged. {_SUFFIXES}") from error
    except Exception as error:  # The unpickler fails in many ways on a foreign file.
        raise InputError(f"{path} is not a PyTorch checkpoint, or is cut short. {_SUFFIXES}") from error


def _load_with_placeholders(path: Path) -> Pickled:
    """Read a file that has objects beside its weights, such as a trainer's arguments.

    PyTorch's own safe reader cannot pass over an object. A pickle reaches code only through `find_class`, and this one
    imports nothing. TorchScript archives, which `torch.load` would hand to another reader, do not come here, since the
    safe reader refuses them with another kind of error.
    """
    skipped: list[str] = []
    # A pickle can set attributes on what it is given, so it gets functions that last only for this call.
    allowed: dict[str, Callable[..., object]] = {
        "collections.OrderedDict": lambda *entries: OrderedDict(*entries),
        "torch._utils._rebuild_tensor_v2": lambda storage, offset, shape, strides, *_: _rebuild_tensor_v2(
            storage, offset, shape, strides, False, OrderedDict()
        ),
        "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    }

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (full_name := f"{module}.{name}") in allowed:
                return allowed[full_name]
            skipped.append(full_name)
            return type("Placeholder", (_Placeholder,), {"__slots__": ()})

    reader = SimpleNamespace(__name__=__name__, Unpickler=Unpickler)
    return Pickled(torch.load(path, map_location="cpu", pickle_module=reader, weights_only=False), skipped)
