"""Progress on stderr, and a result on stdout as words or as JSON."""

import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import is_dataclass
from typing import NamedTuple, TypeVar

import click

from detrt.errors import CrashError, DetrtError, MachineError
from detrt.progress import Progress

Result = TypeVar("Result")


class Terminal(NamedTuple):
    progress: Progress
    write: Callable[[str, bool], None]
    """This prints a line at once, above any live progress. It goes to stderr if the flag is set, and else to stdout."""


@contextmanager
def working() -> Iterator[Terminal]:
    """Show progress as one live line on a terminal, and as a line for each step in a log.

    Whatever libraries print meanwhile goes to stderr.
    """
    stdout, stderr = sys.stdout, sys.stderr

    def write(line: str, to_stderr: bool) -> None:
        click.echo(click.format_filename(line), stderr if to_stderr else stdout)

    with redirect_stdout(stderr):
        if not stderr.isatty():
            yield Terminal(lambda step: write(step, True), write)
            return
        from rich import progress
        from rich.console import Console

        columns = (
            progress.SpinnerColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
        )
        with progress.Progress(*columns, console=Console(stderr=True), transient=True) as display:

            def write_above(line: str, to_stderr: bool) -> None:
                if to_stderr or stdout.isatty():
                    display.console.out(click.format_filename(line), highlight=False)
                else:
                    write(line, to_stderr)

            task = display.add_task("Starting")
            yield Terminal(lambda step: display.update(task, description=step), write_above)


def print_json(document: object) -> None:
    """In ASCII, so that a file name of any bytes can be written."""
    click.echo(json.dumps(document, indent=2, default=lambda x: vars(x) if is_dataclass(x) else os.fspath(x)))


def run(work: Callable[[Progress], Result], report: Callable[[Result], Iterable[str]], as_json: bool) -> Result:
    with working() as terminal:
        result = work(terminal.progress)
    for line in report(result):
        click.echo(click.format_filename(line), err=as_json)
    if as_json:
        print_json(result)
    return result


def report_failure(error: BaseException) -> tuple[str, int]:
    """Print what ended a command, and return that message with the exit status."""
    if isinstance(error, DetrtError):
        message, status = str(error), error.exit_status
    elif isinstance(error, click.Abort | KeyboardInterrupt):
        message, status = "interrupted", 128 + signal.SIGINT
    elif isinstance(error, OSError | MemoryError):
        message, status = str(error) or "out of memory", MachineError.exit_status
    else:  # Left to Python it would exit with 1, which means that parity failed.
        traceback.print_exception(error)
        return f"detrt crashed: {error!r}", CrashError.exit_status
    click.echo(f"Error: {message}", err=True)
    return message, status
