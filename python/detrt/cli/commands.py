"""The commands."""

from functools import partial
from pathlib import Path
from typing import Any

import click

import detrt
from detrt.cli import options, reports
from detrt.cli.output import run
from detrt.options import MAX_DENOISING, BuildAttention, Part, SwapAttention


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="detrt")
def cli() -> None:
    """From an RT-DETR checkpoint or ONNX file to a TensorRT engine that is checked against the original.

    MODEL is demo, a Hugging Face hub id, a transformers folder, an upstream .pth, or an .onnx file.

    Exit status: 0 done, 1 parity failed, 2 bad input, 3 this machine lacks something.
    """


@cli.command()
@click.argument("model")
@click.option("-o", "--output", type=options.PATH, help="[default: NAME.engine, or NAME.rtx.engine for TensorRT-RTX]")
@options.precision("fp32 for a checkpoint; an ONNX file's own")
@click.option("--attention", type=options.choice(BuildAttention), help="[default: auto, the plugin where it builds]")
@options.shapes("--opt-shapes", "--shapes", "--optShapes", help="As in images:4x3x640x640. [default: a batch of 1]")
@options.shapes("--min-shapes", "--minShapes", help="The smallest batch.")
@options.shapes("--max-shapes", "--maxShapes", help="The largest batch.")
@options.check
@click.option("--reference", type=options.PATH, help="Check against the reference data of an earlier build.")
@options.model
@click.option("--timing-cache", type=options.PATH, help="[default: a file in the user's cache folder]")
@options.tensorrt_root
@options.as_json
def build(model: str, output: Path | None, as_json: bool, **given: Any) -> None:
    """Export MODEL, swap its attention, build an engine and check it."""
    chosen = detrt.BuildOptions(
        model=options.take_model(given), check=options.take_check(given), **options.chosen(given)
    )
    run(partial(detrt.build, model, output, chosen), reports.build, as_json)


@cli.command()
@click.argument("model")
@click.option("-o", "--output", type=options.PATH, required=True)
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
    chosen = detrt.ExportOptions(model=options.take_model(given), **options.chosen(given))
    run(partial(detrt.export, model, output, chosen), reports.export, as_json)


@cli.command()
@click.argument("model", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, required=True)
@options.precision("the file's own")
@click.option(
    "--attention",
    type=options.choice(SwapAttention),
    help="Plugin nodes with their portable definition, or either alone. [default: both]",
)
@options.shapes("--shapes", help="Sizes for free dimensions, as in images:1x3x640x640.")
@options.as_json
def swap(model: Path, output: Path, as_json: bool, **given: Any) -> None:
    """Replace each attention subgraph of an ONNX file with one node."""
    run(partial(detrt.swap, model, output, detrt.SwapOptions(**options.chosen(given))), reports.swap, as_json)


@cli.command()
@click.argument("original")
@click.argument("candidate", type=options.PATH)
@options.check
@options.shapes("--shapes", help="Sizes for free dimensions, and the batch to check.")
@options.model
@options.tensorrt_root
@options.as_json
def parity(original: str, candidate: Path, as_json: bool, **given: Any) -> None:
    """Compare an ONNX file or an engine with a MODEL or saved reference data."""
    chosen = detrt.ParityOptions(
        model=options.take_model(given), check=options.take_check(given), **options.chosen(given)
    )
    if not run(partial(detrt.check_parity, original, candidate, chosen), reports.parity, as_json).passed:
        click.get_current_context().exit(detrt.ParityError.exit_status)


@cli.group()
def plugin() -> None:
    """Compile the TensorRT plugin."""


@plugin.command("build")
@options.tensorrt_root
@options.as_json
def build_plugin(tensorrt_root: Path | None, as_json: bool) -> None:
    """Compile the kernels and the plugin for this machine's TensorRT and GPU."""
    run(partial(detrt.build_plugin, tensorrt_root), reports.plugin, as_json)


@cli.command()
@options.as_json
def doctor(as_json: bool) -> None:
    """Say what this machine has, what it lacks, and what fixes each lack."""
    run(lambda _progress: detrt.doctor(), reports.doctor, as_json)
