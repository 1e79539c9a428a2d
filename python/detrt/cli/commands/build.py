"""`detrt build`."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import detrt
from detrt.cli import check_report, options, reports
from detrt.cli.blocks import Block, Command, Detail, Field, details
from detrt.cli.output import run
from detrt.options import BuildAttention

if TYPE_CHECKING:
    from detrt.building.steps import BuildResult
    from detrt.engine.manifest import Int8Speed, Manifest

_ELSEWHERE = "For a Jetson or a datacenter GPU, copy these two files there and run"


def engine_options(usual_batch: str) -> options.Decorator:
    """Return the options of a build that `deepstream` has too."""
    return options.together(
        options.precision("fp16"),
        options.slim,
        click.option(
            "--attention", type=options.choice(BuildAttention), help="[default: auto, the plugin where it builds]"
        ),
        options.shapes(
            "--opt-shapes", "--shapes", "--optShapes", help=f"As in images:4x3x640x640. [default: {usual_batch}]"
        ),
        options.shapes("--min-shapes", "--minShapes", help="The smallest batch."),
        options.shapes("--max-shapes", "--maxShapes", help="The largest batch."),
        options.check,
        click.option("--reference", type=options.PATH, help="Check against the reference data of an earlier build."),
        options.model,
        click.option("--timing-cache", type=options.PATH, help="A folder. [default: in the user's cache folder]"),
        options.tensorrt_root,
    )


@click.command(short_help="Build a TensorRT engine, and check it against the model.")
@click.argument("model")
@options.output(help="[default: NAME.engine, or NAME.rtx.engine for TensorRT-RTX]")
@click.option("--end-to-end", is_flag=True, help="Take uint8 pixels and image sizes; give labels, boxes and scores.")
@options.frames
@click.option("--embed-plugin", is_flag=True, help="Store the plugin in the engine, which then holds host code.")
@engine_options(usual_batch="a batch of 1")
@options.verbose
@options.as_json
def build(model: str, output: Path | None, verbose: bool, as_json: bool, **given: Any) -> None:
    """Export MODEL, swap its attention, build an engine and check it."""
    chosen = options.take(detrt.BuildOptions, given)
    run(partial(detrt.build, model, output, chosen), report, as_json, verbose)


def report(result: BuildResult) -> Iterator[Block]:
    from detrt.files import as_argument

    manifest = result.manifest
    is_rtx = manifest.runtime.module == "tensorrt_rtx"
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


def engine_report(result: BuildResult, also_made: Iterable[Block] = ()) -> Iterator[Block]:
    """Give the verdict, what was made, what it gained, how close it is, and what its user must know."""
    manifest = result.manifest
    yield from check_report.verdict(manifest.check)
    if manifest.check.checked == "graph":
        yield "  The engine itself has NOT run: this machine has no GPU that can run it."
    yield ""
    low, high = manifest.batch.min, manifest.batch.max
    batch = f"batch {low}" if low == high else f"batch {low} to {high}"
    yield Field("Made", f"{result.engine}: {manifest.precision.upper()}, {batch}, for {manifest.runtime}")
    beside = (result.manifest_file, result.swapped_onnx, result.reference_data)
    yield Detail(Field("", f"Beside it: {', '.join(path.name for path in beside)}"))
    yield from also_made
    yield from _gains(manifest)
    yield from check_report.findings(manifest.check)
    if graph := manifest.graph_check:
        yield Detail(Field("", f"The graph was checked first, in {graph.where}: {graph.verdict}"))
    if own := manifest.own_graph_check:
        yield Detail(Field("", f"The engine was compared with {own.against}: {own.verdict}"))
    yield from reports.conventions(manifest.description)
    yield from reports.assumed(manifest.source.assumed)
    yield from _cautions(manifest)


def _gains(manifest: Manifest) -> Iterator[Block]:
    attention = manifest.attention
    yield from reports.gains(manifest.attention_nodes, f"on the {attention.path} path", manifest.size_change)
    if manifest.attention_nodes:
        yield Detail(Field("", f"That path was taken because {attention.reason}"))
    yield from reports.changes(manifest.rewrites, manifest.overflowing)
    yield from reports.quantization(manifest.quantization, manifest.check.shortfalls)
    if manifest.precision == "int8" and manifest.quantization:
        yield Field("Speed", _speed(manifest.int8_speed))
        yield from reports.warnings(manifest.int8_speed.warnings if manifest.int8_speed else [])


def _speed(speed: Int8Speed | None) -> str:
    if speed is None or not (speed.int8 and speed.fp16):
        return "INT8 was NOT timed, and it can be slower than FP16. A build on the GPU that will run it times both."
    times = f"{speed.int8:.3f} ms against {speed.fp16:.3f} ms at batch {speed.batch}"
    if speed.int8 < speed.fp16:
        return f"INT8 won on this GPU: it is {speed.fp16 / speed.int8:.2f} times as fast as FP16, {times}."
    return f"FP16 won on this GPU: INT8 takes {times}. Build the original model with --precision fp16."


def _cautions(manifest: Manifest) -> Iterator[Block]:
    if manifest.attention.embedded:
        yield Field("Plugin", "The engine holds the plugin. detrt loads it with --allow-host-code.")
    elif manifest.attention.plugin_library:
        yield Field("Plugin", f"Load {manifest.attention.plugin_library} before the engine.")
    yield from reports.left_alone(manifest.left_alone)
    if manifest.left_alone:
        risk = "Some TensorRT releases get it wrong; only a check on a GPU shows that."
        yield Field("", f"GridSample stays in those layers. {risk}")
