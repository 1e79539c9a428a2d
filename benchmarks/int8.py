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
    def row(model: Path, budget: float) -> list[str]:
        scoring = detrt.ParityOptions(
            model=settings.model, check=detrt.CheckOptions(images=images, annotations=annotations, max_loss=100)
        )
        with TemporaryDirectory() as folder:
            result = detrt.swap(model, Path(folder, "int8.onnx"), replace(settings, max_loss=budget), _progress)
            if (chosen := result.quantization) is None:
                raise detrt.InputError(f"{model} is quantized already")
            check = detrt.check_parity(model, result.output, scoring, _progress)
        if not (check.loss and (measured := check.loss.measured)):
            raise detrt.InputError(f"{model} cannot be scored in INT8: {'; '.join(check.failures)}")
        return [
            model.name,
            f"{budget:g}",
            f"{len(chosen.layers)} of {len(chosen.layers) + len(chosen.kept_back)}",
            f"{chosen.share_of_convolutions:.0%}",
            f"{chosen.loss.points:.2f} +/- {chosen.loss.standard_error:.2f}",
            measured.loss_in_words(),
            f"{measured.candidate:.2f}",
            f"{chosen.estimated_microseconds_saved / 1000:.3f}",
        ]

    settings = options.take(detrt.SwapOptions, values | {"precision": "int8", "images": calibration_images})
    try:
        rows = [_COLUMNS, *(row(model, budget) for model in models for budget in budgets)]
    except detrt.DetrtError as error:
        raise click.ClickException(str(error)) from error
    click.echo("\n".join(table(rows)))


if __name__ == "__main__":
    main()
