"""`detrt compare`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import click

import detrt
from detrt.cli import options, reports
from detrt.cli.blocks import Block, Table
from detrt.cli.output import run

if TYPE_CHECKING:
    from detrt.profiling.comparison import CompareResult


@click.command(short_help="Time every way to run a model's attention on this GPU.")
@click.argument("model")
@options.precision("fp16")
@options.shapes("--shapes", help="As in images:4x3x640x640. [default: a batch of 1]")
@options.slim
@options.timing
@options.timed_frames
@options.check
@options.model
@options.tensorrt_root
@options.as_json
def compare(model: str, as_json: bool, **given: Any) -> None:
    """Build, check and time every way to run MODEL's attention on this GPU."""
    chosen = options.take(detrt.CompareOptions, given)
    click.get_current_context().exit(run(partial(detrt.compare, model, chosen), report, as_json).exit_status())


def _frame_rates(result: CompareResult) -> Iterator[Block]:
    from detrt.profiling.frame_rate import HEADINGS, TITLE  # Late, since --help must not wait for NumPy.

    if rows := [[path.name, *path.frame_rate.cells()] for path in result.contenders if path.frame_rate]:
        yield f"{TITLE}, on {result.frames}"
        yield Table([["", *HEADINGS], *rows])
    for reason in dict.fromkeys(path.no_frame_rate for path in result.contenders if path.no_frame_rate):
        names = ", ".join(path.name for path in result.contenders if path.no_frame_rate == reason)
        yield f"Not timed from host frame to boxes ({names}), since {reason}"


def report(result: CompareResult) -> Iterator[Block]:
    yield f"{result.model}: {result.precision.upper()}, batch {result.batch}, {result.runtime}"
    yield ""
    yield from _frame_rates(result)
    yield from ("", "The engines alone")
    rows = [["", "GPU ms", "p99", "with copies", "images/s", "speed-up", "parity"]]
    notes = []
    for path in result.contenders:
        if path.timing is None or path.check is None:
            rows.append([path.name, *["-"] * 5, "cannot run"])
            notes.append(f"{path.name} cannot run: {path.cannot_run}")
            continue
        times = (f"{ms:.3f}" for ms in (path.timing.gpu.median, path.timing.gpu.p99, path.timing.latency.median))
        speed_up, verdict = (
            f"{path.speed_up:.2f}x" if path.speed_up else "-",
            path.check.verdict if path.check.passed else "FAILED",
        )
        rows.append([path.name, *times, f"{path.timing.images_per_second:.1f}", speed_up, verdict])
        notes += [f"{path.name} disagrees with {path.check.against}: {problem}" for problem in path.check.problems()]
    yield from (Table(rows), "")
    yield from reports.quantization(result.quantization)
    yield from notes
    yield from dict.fromkeys(line for path in result.contenders if path.check for line in path.check.shortfalls)
    yield from reports.warnings(result.warnings)
