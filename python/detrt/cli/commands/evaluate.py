"""`detrt eval`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import detrt
from detrt.cli import options, reports
from detrt.cli.output import run
from detrt.cli.tables import table

if TYPE_CHECKING:
    from detrt.api.evaluate import EvalResult


@click.command("eval")
@click.argument("models", metavar="MODEL [OTHER]", nargs=-1, required=True)
@click.option("--annotations", type=options.PATH, required=True, help="A COCO annotation file.")
@click.option("--images", type=options.PATH, required=True, help="The folder that its file names start from.")
@options.match
@options.run
@options.as_json
def evaluate(models: tuple[str, ...], annotations: Path, images: Path, as_json: bool, **given: Any) -> None:
    """Measure the COCO AP of a MODEL or an engine, or of two and their difference."""
    chosen = options.take(detrt.EvalOptions, given)
    run(partial(detrt.evaluate, models, annotations, images, chosen), _report, as_json)


def _report(result: EvalResult) -> Iterator[str]:
    yield f"{result.images} images, {result.objects} objects"
    for scored in result.models:
        yield f"{scored.model}: in {scored.where}, with classes matched by {scored.match}"
        yield from reports.assumed(scored.assumed)
    columns = [(scored.model, scored.metrics, ".4f") for scored in result.models]
    columns += [("difference", result.difference, "+.4f")] if result.difference else []
    rows = [
        [name, *("none" if values[name] is None else format(values[name], form) for _, values, form in columns)]
        for name in result.models[0].metrics
    ]
    yield from table([["", *(title for title, _, _ in columns)], *rows])
