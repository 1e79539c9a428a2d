"""`detrt doctor`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

import detrt
from detrt.cli import options
from detrt.cli.blocks import Block, Field, fields
from detrt.cli.output import run

if TYPE_CHECKING:
    from detrt.system.doctor import Diagnosis


@click.command(short_help="Say what this machine lacks, and how to get it.")
@options.as_json
def doctor(as_json: bool) -> None:
    """Say what this machine has, what it lacks, and what fixes each lack."""
    run(lambda _progress: detrt.doctor(), _report, as_json)


def _report(diagnosis: Diagnosis) -> Iterator[Block]:
    states = {each.name: each.found or f"LACKING; needed for {each.needed_for}" for each in diagnosis.findings}
    for finding, field in zip(diagnosis.findings, fields(states), strict=True):
        yield field
        if finding.fix:
            yield Field("", f"fix: {finding.fix}", field.column + 2)
