"""`detrt parity`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import detrt
from detrt.cli import check_report, options
from detrt.cli.blocks import Block
from detrt.cli.output import run

if TYPE_CHECKING:
    from detrt.parity.results import Check


@click.command(short_help="Check an ONNX file or an engine against the original.")
@click.argument("original")
@click.argument("candidate", type=options.PATH)
@options.check
@options.shapes("--shapes", help="Sizes for free dimensions, and the batch to check.")
@click.option("--save", type=options.PATH, help="If it passes, write the reference data, as an .npz file.")
@options.model
@options.engine
@options.verbose
@options.as_json
def parity(original: str, candidate: Path, verbose: bool, as_json: bool, **given: Any) -> None:
    """Compare an ONNX file or an engine with a MODEL or saved reference data."""
    chosen = options.take(detrt.ParityOptions, given)
    if not run(partial(detrt.check_parity, original, candidate, chosen), report, as_json, verbose).passed:
        click.get_current_context().exit(detrt.ParityError.exit_status)


def report(check: Check) -> Iterator[Block]:
    yield from check_report.verdict(check)
    if check.checked == "graph":
        yield f"  Only the graph was checked, in {check.where}."
    yield ""
    yield from check_report.findings(check)
