"""`detrt profile`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import detrt
from detrt.cli import options, reports
from detrt.cli.blocks import Block, Headline, Table, fields
from detrt.cli.output import run

if TYPE_CHECKING:
    from detrt.profiling.results import Profile, Rows

_SLOWEST = 10
_NAME_WIDTH = 70


def _batches(text: str) -> tuple[int, ...]:
    return tuple(click.INT(part) for part in text.split(","))


@click.command(short_help="Measure an engine's speed, memory and power.")
@click.argument("engine", type=options.PATH)
@click.option("--batches", "--batch", type=_batches, metavar="N,...", help="[default: a sweep of the engine's range]")
@options.timing
@click.option("--images", type=options.PATH, help="A folder of images to time on. [default: generated pictures]")
@options.timed_frames
@click.option("--html", type=options.PATH, help="Also write a page with charts.")
@options.engine
@options.as_json
def profile(engine: Path, html: Path | None, as_json: bool, **given: Any) -> None:
    """Measure an engine's frames a second, latency, layers, memory and power."""
    chosen = options.take(detrt.ProfileOptions, given)
    run(partial(detrt.profile, engine, html, chosen), partial(report, html=html), as_json)


def report(result: Profile, html: Path | None = None) -> Iterator[Block]:
    yield Headline(*result.headline())
    yield from _titled(result.frame_tables())
    yield ""
    yield from fields(result.facts())
    slowest = sorted(result.layers, key=lambda layer: -layer.milliseconds)[:_SLOWEST]
    layers = [[layer.name[:_NAME_WIDTH], layer.group, f"{layer.milliseconds:.3f}"] for layer in slowest]
    yield from _titled(result.tables() | {"The slowest layers": [["", "stage", "ms"], *layers]})
    if result.warnings or html:
        yield ""
    yield from reports.warnings(result.warnings)
    if html:
        yield f"Wrote {html}"


def _titled(tables: dict[str, Rows]) -> Iterator[Block]:
    for title, rows in tables.items():
        yield from ("", title, Table(rows))
