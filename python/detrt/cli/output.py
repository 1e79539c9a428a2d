"""Progress on stderr, and a result on stdout as words or as JSON."""

import json
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import is_dataclass
from typing import TYPE_CHECKING, TypeVar

import click

from detrt.cli.blocks import Block, Command, Headline
from detrt.cli.layout import Layout, is_interactive
from detrt.cli.pace import Pace, StepLog
from detrt.errors import CrashError, DetrtError, MachineError, ParityError
from detrt.progress import Notice, Progress, Step
from detrt.urls import without_secrets

if TYPE_CHECKING:
    from rich.console import Console

Result = TypeVar("Result")

_BEFORE_REBUILD_COMMAND = re.compile(r"(?<=:) (?=detrt \w+ .* --reference )")


class Terminal:
    """A command's stdout and stderr. Progress goes to stderr as a log, until `show_live_progress` is called."""

    def __init__(self) -> None:
        self._stdout, self._stderr = sys.stdout, sys.stderr
        self._steps: Pace | StepLog = StepLog(lambda line: self.show([line], to_stderr=True))
        self._live_console: Console | None = None

    def show_live_progress(self, until_closed: ExitStack) -> None:
        from rich.console import Console
        from rich.live import Live

        from detrt.cli.live import LiveProgress

        self._steps, self._live_console = Pace(), Console(file=self._stderr)
        display = Live(LiveProgress(self._steps), console=self._live_console, transient=True, refresh_per_second=8)
        until_closed.enter_context(display)

    def progress(self, words: str) -> None:
        if isinstance(words, Notice):
            self.show([words], to_stderr=True)
        else:
            self._steps.move_on(Step.parse(words), time.monotonic())

    def show(self, blocks: Iterable[Block], *, to_stderr: bool = False, verbose: bool = False) -> None:
        self.write(Layout.of(self._stderr if to_stderr else self._stdout, verbose).text(blocks), to_stderr=to_stderr)

    def write(self, text: str, *, to_stderr: bool = False) -> None:
        """Print the text as it is and at once, above any live progress."""
        stream = self._stderr if to_stderr else self._stdout
        if self._live_console and stream.isatty():
            self._live_console.out(text, highlight=False)
        else:
            click.echo(text, stream)


@contextmanager
def working() -> Iterator[Terminal]:
    """Show the progress of the work inside. Whatever libraries print meanwhile goes to stderr."""
    terminal = Terminal()
    with redirect_stdout(sys.stderr), ExitStack() as resources:
        if is_interactive(sys.stderr):
            terminal.show_live_progress(resources)
        yield terminal


def print_json(document: object) -> None:
    """In ASCII, so that a file name of any bytes can be written."""
    click.echo(json.dumps(document, indent=2, default=lambda x: vars(x) if is_dataclass(x) else os.fspath(x)))


def run(
    work: Callable[[Progress], Result],
    report: Callable[[Result], Iterable[Block]],
    as_json: bool,
    verbose: bool = False,
) -> Result:
    with working() as terminal:
        result = work(terminal.progress)
    Terminal().show(report(result), to_stderr=as_json, verbose=verbose)
    if as_json:
        print_json(result)
    return result


def report_failure(error: BaseException, terminal: Terminal) -> tuple[str, int]:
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
    message = without_secrets(message)  # A camera's URL may have been given in the place of another argument.
    terminal.show(error_blocks(message, "FAILED" if isinstance(error, ParityError) else "Error"), to_stderr=True)
    return message, status


def error_blocks(message: str, word: str = "Error") -> Iterator[Block]:
    """A line of the message may end in the command that builds an engine again, which must survive being copied."""
    for number, line in enumerate(message.rstrip().expandtabs().split("\n")):
        words, *commands = _BEFORE_REBUILD_COMMAND.split(line, maxsplit=1)
        yield words if number else Headline(f"{word}:", words, "red")
        yield from (Command(command, indent=2) for command in commands)
