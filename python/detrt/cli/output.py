"""Progress on stderr, and a result on stdout as words or as JSON."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import is_dataclass
from typing import TypeVar

import click

from detrt.progress import Progress

Result = TypeVar("Result")


@contextmanager
def _progress() -> Iterator[Progress]:
    """One live line on a terminal, and a line for each step in a log."""
    if not sys.stderr.isatty():
        yield lambda step: click.echo(click.format_filename(step), err=True)
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task("Starting")
        yield lambda step: display.update(task, description=step)


def print_json(document: object) -> None:
    """In ASCII, so that a file name of any bytes can be written."""
    click.echo(json.dumps(document, indent=2, default=lambda x: vars(x) if is_dataclass(x) else os.fspath(x)))


def run(work: Callable[[Progress], Result], report: Callable[[Result], Iterable[str]], as_json: bool) -> Result:
    """Whatever libraries print during the work goes to stderr."""
    with redirect_stdout(sys.stderr), _progress() as progress:
        result = work(progress)
    for line in report(result):
        click.echo(click.format_filename(line), err=as_json)
    if as_json:
        print_json(result)
    return result
