"""Running a function in a child process, so that a crash in TensorRT or CUDA becomes an error with a message."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from tempfile import TemporaryFile
from typing import Any, TypeVar

from detrt.errors import CrashError, DetrtError, MachineError, first_line
from detrt.progress import Progress, silent
from detrt.system.failures import failure, with_log

Result = TypeVar("Result")

# detrt starts the child itself: multiprocessing would run the caller's main module again, and a fork cannot use CUDA.
_START = "import sys; sys.path[:] = sys.argv[2:]; from detrt.system.child_process import serve; serve(int(sys.argv[1]))"


def in_child(
    title: str, job: Callable[[Progress], Result], environment: Mapping[str, str], progress: Progress = silent
) -> Result:
    """Run `job` in a new Python process, and return its result. Both must be picklable.

    An error begins with `title` and ends with the child's last output. One of detrt's own errors keeps its type.
    Any other failure is a `CrashError`, unless the machine lacked memory or a library.
    """
    with function_in_child(title, partial(_call_without_arguments, job), environment, progress) as call:
        return call()


def _call_without_arguments(job: Callable[[Progress], Result], progress: Progress) -> Callable[[], Result]:
    return partial(job, progress)


@contextmanager
def function_in_child(
    title: str,
    load: Callable[[Progress], Callable[..., Result]],
    environment: Mapping[str, str],
    progress: Progress = silent,
) -> Iterator[Callable[..., Result]]:
    """Yield the function that `load` returns in a new process, which keeps it. Failures are as for `in_child`."""
    parent_end, child_end = Pipe()
    command = [sys.executable, "-u", "-c", _START, str(child_end.fileno()), *sys.path]
    with (
        parent_end,
        TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command, stdout=log, stderr=log, env={**os.environ, **environment}, pass_fds=[child_end.fileno()]
        ) as process,
    ):

        def request(*arguments: Any) -> Any:
            try:
                parent_end.send(arguments)
                while (message := parent_end.recv())[0] == "progress":
                    progress(message[1])
            except (EOFError, ConnectionError):
                message = "died", process.wait()
            kind, payload = message
            if kind == "result":
                return payload
            process.kill()
            log.seek(0)
            raise _explain(f"{title} failed", kind, payload, log.read())

        child_end.close()
        try:
            request(load)
            yield request
        finally:
            process.kill()


def _explain(heading: str, kind: str, payload: Any, log: str) -> DetrtError:
    """Make the error for the child's last message, or for its exit status if it died."""
    if kind == "error":
        return type(payload)(with_log(f"{heading}: {payload}", log))
    if kind == "exception":
        return failure(f"{heading}: {payload}", log)
    status = payload
    if status >= 0:
        return failure(f"{heading}: its process exited with {status}", log)
    summary = f"{heading}: its process was stopped by {signal.Signals(-status).name}"
    if -status == signal.SIGKILL:
        return MachineError(with_log(f"{summary}, which Linux sends when the machine runs out of memory", log))
    # C++ aborts when nothing catches a failed allocation. Any other signal is a crash, whatever the log says.
    return failure(summary, log) if -status == signal.SIGABRT else CrashError(with_log(summary, log))


def serve(descriptor: int) -> None:
    """In the child, load the function and answer each call with its progress and its result, until one fails."""
    connection = Connection(descriptor)
    try:
        (load,) = connection.recv()
        function = load(lambda step: connection.send(("progress", step)))
        connection.send(("result", None))
        while True:
            connection.send(("result", function(*connection.recv())))
    except DetrtError as error:
        connection.send(("error", error))
    except MemoryError:
        connection.send(("error", MachineError("the machine ran out of memory")))
    except ImportError as error:
        connection.send(("error", MachineError(first_line(error))))
    except Exception as error:  # The exceptions of TensorRT and Polygraphy have many types, and may not pickle.
        connection.send(("exception", first_line(error)))
