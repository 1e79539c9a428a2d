"""`detrt swap`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import detrt
from detrt.cli import options, reports, typed
from detrt.cli.blocks import Block, Field
from detrt.cli.commands.parity import parity
from detrt.cli.output import run
from detrt.options import SwapAttention

if TYPE_CHECKING:
    from detrt.api.swap import SwapResult

_FORMS = {
    "both": "for the plugin, with a portable definition",
    "plugin": "for the plugin alone, which must be loaded",
    "portable": "for standard operators",
}


@click.command(cls=typed.RememberingCommand)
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
@options.verbose
@options.as_json
def swap(model: Path, output: Path, verbose: bool, as_json: bool, **given: Any) -> None:
    """Replace each attention subgraph of an ONNX file with one node.

    A file with nothing to swap is refused, unless --precision or --frames is given.
    """
    chosen = options.take(detrt.SwapOptions, given)
    run(partial(detrt.swap, model, output, chosen), partial(_report, model), as_json, verbose)


def _report(model: Path, result: SwapResult) -> Iterator[Block]:
    from detrt.files import as_argument

    yield Field("Made", f"{result.output}: {result.precision.upper()}")
    yield from reports.gains(result.attention_nodes, _FORMS[result.attention], result.size_change)
    yield from reports.changes(result.rewrites, result.overflowing)
    yield from reports.quantization(result.quantization)
    yield from reports.translated(result.translations)
    yield from reports.left_alone(result.left_alone)
    yield from reports.conventions(result.conventions)
    words = ["detrt", "parity", as_argument(model), as_argument(result.output), *typed.options_shared_with(parity)]
    yield from reports.next_step("Check it against the original", shlex.join(words))
