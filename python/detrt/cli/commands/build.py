"""`detrt build`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import detrt
from detrt.cli import options, reports
from detrt.cli.output import run
from detrt.options import BuildAttention

if TYPE_CHECKING:
    from detrt.building.steps import BuildResult
    from detrt.engine.manifest import Int8Speed


def engine_options(usual_batch: str) -> options.Decorator:
    """Return the options of a build that `deepstream` has too."""
    return options._together(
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


@click.command()
@click.argument("model")
@options.output(help="[default: NAME.engine, or NAME.rtx.engine for TensorRT-RTX]")
@click.option("--end-to-end", is_flag=True, help="Take uint8 pixels and image sizes; give labels, boxes and scores.")
@options.frames
@click.option("--embed-plugin", is_flag=True, help="Store the plugin in the engine, which then holds host code.")
@engine_options(usual_batch="a batch of 1")
@options.as_json
def build(model: str, output: Path | None, as_json: bool, **given: Any) -> None:
    """Export MODEL, swap its attention, build an engine and check it."""
    chosen = options.take(detrt.BuildOptions, given)
    run(partial(detrt.build, model, output, chosen), _report, as_json)


def _report(result: BuildResult) -> Iterator[str]:
    from detrt.engine.rebuild import rebuild_command

    manifest = result.manifest
    yield from engine_report(result)
    yield from (f"To load it in {tool}:\n  {command}" for tool, command in result.commands.items())
    if manifest.runtime.module == "tensorrt_rtx":
        yield "It loads in TensorRT-RTX alone, on an RTX GPU from Ampere on, and not in ordinary TensorRT."
        yield "For a Jetson or a datacenter GPU, copy the ONNX file and the reference data there, and run:"
        name = result.engine.name
        yield f"  {rebuild_command(Path(name), manifest, manifest.batch, Path(name.replace('.rtx.', '.')))}"


def engine_report(result: BuildResult) -> Iterator[str]:
    """Say what was built and how it was checked."""
    manifest = result.manifest
    low, high = manifest.batch.min, manifest.batch.max
    batch = f"batch {low}" if low == high else f"batch {low} to {high}"
    yield f"Wrote {result.engine}: {manifest.precision.upper()}, {batch}, built with {manifest.runtime}"
    yield f"Beside it: {result.manifest_file.name}, {result.swapped_onnx.name}, {result.reference_data.name}"
    if manifest.attention_nodes:
        path, reason = manifest.attention.path, manifest.attention.reason
        yield f"Attention: {manifest.attention_nodes} layers on the {path} path, because {reason}"
    else:
        yield reports.NOTHING_SWAPPED
    if manifest.attention.embedded:
        yield "The engine holds the plugin. detrt loads it with --allow-host-code."
    elif manifest.attention.plugin_library:
        yield f"Load {manifest.attention.plugin_library} before the engine."
    yield from reports.left_alone(manifest.left_alone)
    if manifest.left_alone:
        yield "GridSample stays in those layers. Some TensorRT releases get it wrong; only a check on a GPU shows that."
    yield from reports.changes(manifest.rewrites, manifest.overflowing)
    yield from reports.quantization(manifest.quantization)
    yield from reports.conventions(manifest.description)
    yield from reports.assumed(manifest.source.assumed)
    if graph := manifest.graph_check:
        yield f"The graph was checked first, in {graph.where}: {graph.verdict}"
    if own := manifest.own_graph_check:
        yield f"The engine was compared with {own.against}: {own.verdict}"
    yield from reports.check(manifest.check)
    if manifest.precision == "int8" and manifest.quantization:
        yield from _speed(manifest.int8_speed)
    if manifest.check.checked == "graph":
        yield "The engine itself has NOT run: this machine has no GPU that can run it."


def _speed(speed: Int8Speed | None) -> Iterator[str]:
    if speed is None or not (speed.int8 and speed.fp16):
        yield "INT8 was NOT timed, and it can be slower than FP16. A build on the GPU that will run it times both."
    else:
        times = f"{speed.int8:.3f} ms against {speed.fp16:.3f} ms at batch {speed.batch}"
        if speed.int8 < speed.fp16:
            yield f"INT8 won on this GPU: it is {speed.fp16 / speed.int8:.2f} times as fast as FP16, {times}."
        else:
            yield f"FP16 won on this GPU: INT8 takes {times}. Build the original model with --precision fp16."
    yield from (f"Warning: {warning}" for warning in (speed.warnings if speed else []))
