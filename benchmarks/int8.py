#!/usr/bin/env python3
"""Prints what `detrt swap --precision int8` reaches within each budget, and how its estimate tracks the true loss.

The true loss is that of the INT8 graph on the CPU, on annotated images that detrt is not given.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

import detrt
from detrt.cli import options
from detrt.cli.tables import table

_COLUMNS = ["Model", "Budget", "Layers", "Multiply-adds", "Estimated loss", "True loss", "AP", "Estimated ms saved"]


def _progress(step: str) -> None:
    click.echo(step, err=True)


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=options.PATH)
@click.option("--annotations", type=options.PATH, required=True, help="A COCO annotation file.")
@click.option("--images", type=options.PATH, required=True, help="The folder of the annotated images.")
@click.option("--calibration-images", type=options.PATH, required=True, help="The images that detrt is given.")
@click.option("--budget", "budgets", type=float, multiple=True, default=[0.5], help="A --max-loss. It may be repeated.")
@options.conventions
def main(
    models: tuple[Path, ...],
    annotations: Path,
    images: Path,
    calibration_images: Path,
    budgets: tuple[float, ...],
    **values: Any,
) -> None:
    def points(model: Path, model_options: detrt.ModelOptions) -> float:
        chosen = detrt.EvalOptions(run=detrt.RunOptions(model=model_options))
        return 100 * (detrt.evaluate(model, annotations, images, chosen, _progress).models[0].metrics["AP"] or 0)

    def row(model: Path, before: float, budget: float) -> list[str]:
        with TemporaryDirectory() as folder:
            result = detrt.swap(model, Path(folder, "int8.onnx"), replace(settings, max_loss=budget), _progress)
            after, chosen = points(result.output, detrt.ModelOptions()), result.quantization
        if chosen is None:
            raise detrt.InputError(f"{model} is quantized already")
        return [
            model.name,
            f"{budget:g}",
            f"{len(chosen.layers)} of {len(chosen.layers) + len(chosen.kept_back)}",
            f"{chosen.share_of_convolutions:.0%}",
            f"{chosen.loss.points:.2f} +/- {chosen.loss.standard_error:.2f}",
            f"{before - after:.2f}",
            f"{after:.2f}",
            f"{chosen.estimated_microseconds_saved / 1000:.3f}",
        ]

    settings = options.take(detrt.SwapOptions, values | {"precision": "int8", "images": calibration_images})
    rows = [_COLUMNS]
    try:
        for model in models:
            before = points(model, settings.model)
            rows += [row(model, before, budget) for budget in budgets]
    except detrt.DetrtError as error:
        raise click.ClickException(str(error)) from error
    click.echo("\n".join(table(rows)))


if __name__ == "__main__":
    main()
