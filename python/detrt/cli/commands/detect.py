"""`detrt detect`."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Any

import click

import detrt
from detrt.cli import options
from detrt.cli.output import report_failure, working


@click.command()
@click.argument("model")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--threshold", type=float, help=f"The score to exceed. [default: {detrt.DetectOptions().threshold}]")
@click.option("-o", "--save", type=options.PATH, help="A folder for pictures and videos with the boxes drawn.")
@options.run
@options.as_json
@click.option("--jsonl", "as_lines", is_flag=True, help="Print a line of JSON for each image or frame.")
def detect(
    model: str, sources: tuple[str, ...], save: Path | None, as_json: bool, as_lines: bool, **given: Any
) -> None:
    """Find objects with a MODEL or an engine.

    A SOURCE is an image, a folder of images, a video file, a camera such as /dev/video0, or a stream's URL.
    """
    from detrt.cli.detections import Printer

    if as_json and as_lines:
        raise detrt.InputError("--json and --jsonl cannot be used together")
    chosen, failure = options.take(detrt.DetectOptions, given), None
    with working() as terminal:
        printer = Printer(terminal, "json" if as_json else "lines" if as_lines else "text")
        try:
            with closing(detrt.detect_stream(model, sources, save, chosen, terminal.progress)) as results:
                for boxes in results:
                    printer.add(boxes)
        except BrokenPipeError:  # Whatever reads the results has seen enough, as `head` does.
            raise
        except (Exception, KeyboardInterrupt) as error:
            if not printer.count:
                raise
            failure = report_failure(error, terminal)  # The results so far stand, and the JSON stays whole.
        printer.finish(failure, save)
    click.get_current_context().exit(failure[1] if failure else detrt.InputError.exit_status if printer.errors else 0)
