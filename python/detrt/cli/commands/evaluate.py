"""`detrt eval`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import detrt
from detrt.cli import options, reports
from detrt.cli.blocks import Block, Field, Headline, Table
from detrt.cli.output import run

if TYPE_CHECKING:
    from detrt.api.evaluate import EvalResult


@click.command("eval", short_help="Measure the COCO AP of one or two models or engines.")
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


def _report(result: EvalResult) -> Iterator[Block]:
    leading = next(iter(result.models[0].metrics))
    scores = " and ".join(_score(scored.metrics[leading], ".4f") for scored in result.models)
    yield from (Headline(f"{leading} {scores}", f"on {result.images} images, with {result.objects} objects"), "")
    titles = ["First", "Second"] if len(result.models) > 1 else ["Model"]
    columns = []
    for title, scored in zip(titles, result.models, strict=True):
        yield Field(title, f"{scored.model}, in {scored.where}, with classes matched by {scored.match}")
        yield from reports.assumed(scored.assumed)
        columns.append((title.lower(), scored.metrics, ".4f"))
    columns += [("difference", result.difference, "+.4f")] if result.difference else []
    rows = [[name, *(_score(values[name], form) for _, values, form in columns)] for name in result.models[0].metrics]
    yield from ("", Table([["", *(title for title, _, _ in columns)], *rows]))


def _score(value: float | None, form: str) -> str:
    return "none" if value is None else format(value, form)
