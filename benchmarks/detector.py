#!/usr/bin/env python3
"""Counts whole detectors' kernels, bytes and multiply-adds in FP16, and estimates their time on four GPUs.

Each MODEL is an ONNX file, or one of R18, R50, D-FINE-S and RF-DETR-N, which are exported from transformers with random
weights. With none it takes those four and the ONNX files in $DETRT_TRAINED. It needs no GPU, and it times nothing.
"""

import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from onnxruntime.transformers.float16 import convert_float_to_float16

if not __package__:
    sys.path[0] = str(Path(__file__).parents[1])

from benchmarks.compiled_kernels import Kernel, compiled_kernels
from benchmarks.detector_models import MODELS, export
from detrt.graph.analysis.cost import GPUS
from detrt.graph.compile import ATTENTION_PASSES, optimization_passes, read_network, run_passes
from detrt.graph.network import Network
from detrt.graph.passes.preparation import fix_batch

_COLUMNS = ("Model", "Batch", "Graph", "Kernels", "MB", "G multiply-adds", *(f"{name}, estimated ms" for name in GPUS))


def all_in_fp16(path: Path) -> Network:
    """Convert a file as it is, norms and boxes too. That is the least work for it, though it costs accuracy."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = read_network(path).network.to_onnx()
        return Network.from_onnx(convert_float_to_float16(model, keep_io_types=True, op_block_list=["Range"]))


def compiled_by_detrt(path: Path) -> Network:
    """Run the passes of `detrt build`, without its search for overflow, which needs trained weights and images."""
    return run_passes(read_network(path).network, [*ATTENTION_PASSES, *optimization_passes(True, "fp16", [])])


def kernels_at(network: Network, batch: int) -> list[Kernel] | None:
    """Return None for a file that is fixed at another batch size."""
    network = network.copy()
    fix_batch(network, batch)
    return compiled_kernels(network) if network.shapes.batch == batch else None


def _totals(kernels: list[Kernel]) -> list[str]:
    times = (sum(gpu.microseconds(k.multiply_adds, k.moved_bytes) for k in kernels) for gpu in GPUS.values())
    moved, work = sum(k.moved_bytes for k in kernels), sum(k.multiply_adds for k in kernels)
    return [str(len(kernels)), f"{moved / 1e6:.1f}", f"{work / 1e9:.2f}", *(f"{time / 1e3:.2f}" for time in times)]


def _graphs(path: Path, upstream: Path | None) -> Iterator[tuple[str, Network]]:
    yield "stock", all_in_fp16(path)
    yield "detrt", compiled_by_detrt(path)
    if upstream:
        yield "upstream", all_in_fp16(upstream)
        yield "detrt, from upstream", compiled_by_detrt(upstream)


def _print_row(*cells: str) -> None:
    click.echo(f"| {' | '.join(cells)} |")


@click.command(help=__doc__)
@click.argument("models", nargs=-1)
@click.option("--batch", "batches", type=click.IntRange(1), multiple=True, default=(1, 8), show_default=True)
@click.option(
    "--upstream",
    type=(str, click.Path(exists=True, dir_okay=False, path_type=Path)),
    multiple=True,
    metavar="MODEL FILE",
    help="Also count this export of the same model, made by its authors' repository.",
)
@click.option("--list", "list_kernels", is_flag=True, help="Also print each kernel.")
def main(
    models: tuple[str, ...], batches: tuple[int, ...], upstream: tuple[tuple[str, Path], ...], list_kernels: bool
) -> None:
    if not models:
        trained = os.environ.get("DETRT_TRAINED")
        models = (*MODELS, *map(str, sorted(Path(trained).glob("*.onnx")) if trained else ()))
    for model in models:
        if model not in MODELS and not Path(model).is_file():
            raise click.UsageError(f"{model} is neither a file nor one of {', '.join(MODELS)}")
    if unknown := dict(upstream).keys() - models:
        raise click.UsageError(f"--upstream names {', '.join(sorted(unknown))}, which is not among the models")
    _print_row(*_COLUMNS)
    _print_row(*["---"] * len(_COLUMNS))
    for model in models:
        with TemporaryDirectory() as folder:
            path = export(model, Path(folder, f"{model}.onnx")) if model in MODELS else Path(model)
            for graph, network in _graphs(path, dict(upstream).get(model)):
                for batch in batches:
                    if (kernels := kernels_at(network, batch)) is None:
                        click.echo(f"{path.stem} ({graph}) is fixed at another batch size than {batch}", err=True)
                        continue
                    _print_row(path.stem, str(batch), graph, *_totals(kernels))
                    for kernel in kernels if list_kernels else ():
                        _print_row("", "", kernel.name, *_totals([kernel]))


if __name__ == "__main__":
    main()
