"""`detrt export`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import detrt
from detrt.cli import options, reports
from detrt.cli.blocks import Block, Field
from detrt.cli.output import run
from detrt.options import MAX_DENOISING, Part
from detrt.shapes import format_shape

if TYPE_CHECKING:
    from detrt.api.export import ExportResult


@click.command()
@click.argument("model")
@options.output(required=True)
@click.option("--part", type=options.choice(Part), help="[default: detector]")
@click.option(
    "--denoising",
    type=click.IntRange(0, MAX_DENOISING),
    help="Export the decoder as training calls it, with this many more queries and a mask.",
)
@options.model
@options.as_json
def export(model: str, output: Path, as_json: bool, **given: Any) -> None:
    """Write a checkpoint's detector, head or decoder as ONNX."""
    chosen = options.take(detrt.ExportOptions, given)
    run(partial(detrt.export, model, output, chosen), _report, as_json)


def _report(result: ExportResult) -> Iterator[Block]:
    inputs = ", ".join(f"{name}:{format_shape(given.shape)}" for name, given in result.inputs.items())
    yield Field("Made", f"{result.output}: the {result.part}")
    yield Field("Inputs", inputs)
    yield Field("Outputs", ", ".join(result.outputs))
    yield from reports.assumed(result.assumed)
