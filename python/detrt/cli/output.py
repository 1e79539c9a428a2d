"""Progress on stderr, and a result on stdout as words or as JSON."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import TypeVar

import click

from detrt.progress import Progress

Result = TypeVar("Result")


@contextmanager
def _progress() -> Iterator[Progress]:
    """One live line on a terminal, and a line for each step in a log."""
    if not sys.stderr.isatty():
        yield partial(click.echo, err=True)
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
    from pydantic_core import to_json

    click.echo(to_json(document, indent=2))


def run(work: Callable[[Progress], Result], report: Callable[[Result], Iterable[str]], as_json: bool) -> Result:
    """Whatever libraries print during the work goes to stderr."""
    with redirect_stdout(sys.stderr), _progress() as progress:
        result = work(progress)
    for line in report(result):
        click.echo(line, err=as_json)
    if as_json:
        print_json(result)
    return result
