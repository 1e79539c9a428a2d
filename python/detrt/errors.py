"""The failures that users can act on. Each carries the command's exit status."""

import re
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:
    from detrt.parity.results import Check

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_FAILED_ALLOCATION = re.compile(
    r"out[ _]?of[ _]?memory|bad_alloc|(cannot|can't|failed to) allocate memory|arena alloc failed", re.IGNORECASE
)


class DetrtError(Exception):
    """A failure whose message names the cause."""

    exit_status: int


class ParityError(DetrtError):
    """What was made disagrees with the original. `check` has all that was compared."""

    exit_status = 1

    def __init__(self, message: str, check: "Check | None" = None) -> None:
        super().__init__(message)
        self.check = check


class InputError(DetrtError):
    """A file or an option cannot be used."""

    exit_status = 2


class RunError(InputError):
    """ONNX Runtime refused a model or its inputs."""


class MachineError(DetrtError):
    """This machine lacks something."""

    exit_status = 3


class OutOfMemoryError(MachineError):
    def __init__(self, work: str) -> None:
        super().__init__(f"this machine ran out of memory while {work}")


class CrashError(MachineError):
    """TensorRT, CUDA or the compiler crashed, or failed at work for which this machine has all that it needs."""

    exit_status = 4


def first_line(error: BaseException) -> str:
    """Return a library's message, cut to fit inside one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:400]


def is_out_of_memory(error: BaseException | str) -> bool:
    """Tell whether an error or a log reports a failed allocation. Few libraries raise `MemoryError` for one."""
    return isinstance(error, MemoryError) or bool(_FAILED_ALLOCATION.search(str(error)))


def out_of_memory_is_named(command: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make a command raise `OutOfMemoryError` for a failed allocation, also one that a reader took for a bad file."""

    @wraps(command)
    def run(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        try:
            return command(*arguments, **keywords)
        except MachineError:
            raise
        except Exception as error:
            cause = error.__cause__ if isinstance(error, DetrtError) else error
            if cause is not None and is_out_of_memory(getattr(cause, "strerror", None) or cause):
                raise OutOfMemoryError(f"running {command.__qualname__.partition('.')[0]}") from error
            raise

    return run
