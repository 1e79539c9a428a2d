"""`detrt parity`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import click

import detrt
from detrt.cli import options, reports
from detrt.cli.output import run


@click.command()
@click.argument("original")
@click.argument("candidate", type=options.PATH)
@options.check
@options.shapes("--shapes", help="Sizes for free dimensions, and the batch to check.")
@click.option("--save", type=options.PATH, help="If it passes, write the reference data, as an .npz file.")
@options.model
@options.engine
@options.as_json
def parity(original: str, candidate: Path, as_json: bool, **given: Any) -> None:
    """Compare an ONNX file or an engine with a MODEL or saved reference data."""
    chosen = options.take(detrt.ParityOptions, given)
    if not run(partial(detrt.check_parity, original, candidate, chosen), reports.check, as_json).passed:
        click.get_current_context().exit(detrt.ParityError.exit_status)
