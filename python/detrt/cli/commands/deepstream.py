"""`detrt deepstream`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import detrt
from detrt.cli import options, reports
from detrt.cli.blocks import Block, Command, Detail, Field
from detrt.cli.engine_report import engine_report
from detrt.cli.output import run
from detrt.shapes import parse_size

if TYPE_CHECKING:
    from detrt.api.deepstream import DeepStreamFolder


@click.command(short_help="Build an engine and its configurations for DeepStream.")
@click.argument("model")
@click.option("-o", "--output", "folder", type=options.PATH, metavar="FOLDER", required=True, help="For all the files.")
@click.option(
    "--source",
    "sources",
    multiple=True,
    metavar="URL|FILE|/dev/videoN",
    help="Repeat it for more. [default: the folder's, or DeepStream's sample video]",
)
@click.option("--source-size", type=parse_size, metavar="HxW", help="[default: 1080x1920, or 480x640 for cameras]")
@click.option("--display", is_flag=True, help="Show the boxes in a window. Without it, no display is needed.")
@click.option(
    "--threshold", type=float, help=f"The lowest score. [default: the folder's, or {detrt.DetectOptions().threshold}]"
)
@click.option("--batch", type=int, help="The engine's largest batch. [default: the number of sources]")
@options.build(usual_batch="the range that --batch sets")
@options.verbose
@options.as_json
def deepstream(model: str, folder: Path, verbose: bool, as_json: bool, **given: Any) -> None:
    """Build and check an engine for DeepStream, and write its configurations and labels."""
    chosen = options.take(detrt.DeepStreamOptions, given)
    run(partial(detrt.build_for_deepstream, model, folder, chosen), partial(_report, chosen), as_json, verbose)


def _report(chosen: detrt.DeepStreamOptions, result: DeepStreamFolder) -> Iterator[Block]:
    from detrt.engine.rebuild import rebuild_command

    manifest = result.build.manifest
    yield from engine_report(result.build, _configurations(chosen, result))
    for name, copy in result.saved_edits.items():
        yield Field("Note", f"{name} had been edited, and was saved as {copy}")
    yield from reports.warnings(result.warnings)
    if manifest.runtime.is_rtx:
        yield Field("Note", "DeepStream CANNOT load this engine, which is TensorRT-RTX's.")
        yield from reports.next_step(
            "Copy the folder to the Jetson or the server that has DeepStream, and run this in it",
            rebuild_command(Path(result.build.engine.name), manifest, manifest.batch),
        )
        yield Field("", "That builds the engine there, and prints the command that starts it.")
        yield Detail(Command(result.command))
    else:
        yield Field("Note", f"DeepStream must have what built the engine: {manifest.runtime}.")
        yield from reports.next_step("Start it with", result.command)


def _configurations(chosen: detrt.DeepStreamOptions, result: DeepStreamFolder) -> Iterator[Block]:
    app, sources = result.app_config, reports.plural(result.source_count, "source")
    yield Field("", f"{result.infer_config}, with a threshold of {result.threshold:g}, and {result.labels.name}")
    if result.kept_app_config:
        yield Field("", f"Left {app} as it is, with {sources}. --source writes it again.")
        return
    yield Field(
        "",
        f"{app}, for {sources}" if chosen.sources else f"{app}, for DeepStream's sample video. --source names yours.",
    )
    if not chosen.display:
        yield Field(
            "", "It needs no display, and prints frame rates. Enable [sink1] for a window, or [sink2] to record."
        )
