#!/usr/bin/env python3
"""Measures how often random draws of images show a model's scaling, and how often they show a wrong one."""

from collections import Counter
from pathlib import Path
from typing import Any

import click
import numpy as np

import detrt
from detrt.cli import options
from detrt.cli.tables import table
from detrt.conventions import SCALINGS
from detrt.detection.images import find_images
from detrt.detection.scaling import best_scores, choose_scaling
from detrt.progress import silent
from detrt.sources.backends import open_backend

_COUNTS = (8, 16, 32)


def _measure(model: str, files: list[Path], run: detrt.RunOptions, draws: int) -> list[str]:
    backend, conventions, _ = open_backend(model, run, (), silent)
    (truth,) = (name for name, values in SCALINGS.items() if conventions.with_values("option", **values) == conventions)
    scores = {name: np.array(best_scores(backend, conventions, name, files)) for name in SCALINGS}
    rng = np.random.default_rng(0)
    right: Counter[int] = Counter()
    wrong = 0
    for count in _COUNTS * draws:
        drawn = rng.choice(len(files), count, replace=False).tolist()
        leader, is_sure = choose_scaling(lambda name, chunk: scores[name][list(chunk)].tolist(), drawn)
        right[count] += is_sure and leader == truth
        wrong += is_sure and leader != truth
    return [Path(model).name, truth, *(f"{right[count] / draws:.0%}" for count in _COUNTS), str(wrong)]


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True)
@click.option("--images", type=options.PATH, required=True, help="A folder of at least 32 images.")
@click.option("--draws", default=1000, show_default=True, help="For each number of images.")
@options.model
def main(models: tuple[str, ...], images: Path, draws: int, **given: Any) -> None:
    rows = [["Model", "Its scaling", *(f"Found in {count} images" for count in _COUNTS), "Wrong"]]
    rows += [_measure(model, find_images(images), options.take(detrt.RunOptions, given), draws) for model in models]
    click.echo("\n".join(table(rows)))


if __name__ == "__main__":
    main()
