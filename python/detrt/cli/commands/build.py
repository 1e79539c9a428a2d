"""`detrt build`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import detrt
from detrt.cli import options, reports
from detrt.cli.blocks import Block, Command, Field, details
from detrt.cli.engine_report import engine_report
from detrt.cli.output import run

if TYPE_CHECKING:
    from detrt.building.steps import BuildResult

_ELSEWHERE = "For a Jetson or a datacenter GPU, copy the two files below and run"


@click.command(short_help="Build a TensorRT engine, and check it against the model.")
@click.argument("model")
@options.output(help="[default: NAME.engine, or NAME.rtx.engine for TensorRT-RTX]")
@click.option("--end-to-end", is_flag=True, help="Take uint8 pixels and image sizes; give labels, boxes and scores.")
@options.frames
@click.option("--embed-plugin", is_flag=True, help="Store the plugin in the engine, which then holds host code.")
@options.build(usual_batch="a batch of 1")
@options.verbose
@options.as_json
def build(model: str, output: Path | None, verbose: bool, as_json: bool, **given: Any) -> None:
    """Export MODEL, swap its attention, build an engine and check it."""
    chosen = options.take(detrt.BuildOptions, given)
    run(partial(detrt.build, model, output, chosen), report, as_json, verbose)


def report(result: BuildResult) -> Iterator[Block]:
    from detrt.files import as_argument

    manifest = result.manifest
    is_rtx = manifest.runtime.is_rtx
    yield from engine_report(result)
    if is_rtx:
        yield Field(
            "Note", "It loads in TensorRT-RTX alone, on an RTX GPU from Ampere on, and not in ordinary TensorRT."
        )
    for tool, command in result.commands.items():
        yield from details([Field("Load", f"in {tool}:"), Command(command)])
    if is_rtx and manifest.check.checked == "graph":
        yield from reports.next_step(_ELSEWHERE, _command_elsewhere(result))
        return
    if is_rtx:
        yield from details([Field("Rebuild", f"{_ELSEWHERE}:"), Command(_command_elsewhere(result))])
    consent = ["--allow-host-code"] if manifest.attention.embedded else []
    yield from reports.next_step(
        "Measure its speed", shlex.join(["detrt", "profile", as_argument(result.engine), *consent])
    )


def _command_elsewhere(result: BuildResult) -> str:
    from detrt.engine.rebuild import rebuild_command

    name, manifest = result.engine.name, result.manifest
    return rebuild_command(Path(name), manifest, manifest.batch, Path(name.replace(".rtx.", ".")))
