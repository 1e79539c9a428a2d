"""`detrt swap`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import detrt
from detrt.cli import options, reports
from detrt.cli.output import run
from detrt.options import SwapAttention

if TYPE_CHECKING:
    from detrt.api.swap import SwapResult


@click.command()
@click.argument("model", type=options.PATH)
@options.output(required=True)
@options.precision("the file's own")
@click.option(
    "--attention",
    type=options.choice(SwapAttention),
    help="Plugin nodes with their portable definition, or either alone. [default: both]",
)
@options.shapes("--shapes", help="Sizes for free dimensions, as in images:1x3x640x640.")
@options.slim
@options.frames
@click.option(
    "--images",
    type=options.PATH,
    help="Images that show the scaling, FP16 overflow and INT8 ranges. [default: generated]",
)
@options.loss
@options.size
@options.conventions
@options.as_json
def swap(model: Path, output: Path, as_json: bool, **given: Any) -> None:
    """Replace each attention subgraph of an ONNX file with one node.

    A file with nothing to swap is refused, unless --precision or --frames is given.
    """
    run(partial(detrt.swap, model, output, options.take(detrt.SwapOptions, given)), _report, as_json)


def _report(result: SwapResult) -> Iterator[str]:
    if result.attention_nodes:
        yield (
            f"Wrote {result.output}: {result.attention_nodes} attention layers swapped "
            f"({result.precision.upper()}, --attention {result.attention})"
        )
    else:
        yield f"Wrote {result.output} ({result.precision.upper()})"
        yield reports.NOTHING_SWAPPED
    yield from reports.translated(result.translations)
    yield from reports.left_alone(result.left_alone)
    yield from reports.changes(result.rewrites, result.overflowing)
    yield from reports.quantization(result.quantization)
    yield from reports.conventions(result.conventions)
