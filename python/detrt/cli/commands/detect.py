"""`detrt detect`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import detrt
from detrt.cli import options
from detrt.cli.output import run
from detrt.progress import Progress


@click.command()
@click.argument("model")
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@click.option("--threshold", type=float, help=f"The score to exceed. [default: {detrt.DetectOptions().threshold}]")
@click.option("-o", "--save", type=options.PATH, help="A folder for pictures with the boxes drawn.")
@options.run
@options.as_json
def detect(model: str, images: tuple[str, ...], save: Path | None, as_json: bool, **given: Any) -> None:
    """Find objects in image files or folders, with a MODEL or an engine."""
    chosen = options.take(detrt.DetectOptions, given)

    def work(progress: Progress) -> list[dict[str, Any]]:
        return [
            {
                "image": click.format_filename(boxes.image),
                "xyxy": boxes.xyxy.astype(float).round(3).tolist(),
                "confidence": boxes.confidence.astype(float).round(6).tolist(),
                "class_id": boxes.class_id.tolist(),
                "class_name": boxes.class_name,
            }
            | ({"error": click.format_filename(boxes.error)} if boxes.error else {})
            for boxes in detrt.detect(model, images, save, chosen, progress)
        ]

    results = run(work, _report, as_json)
    errors = [entry["error"] for entry in results if "error" in entry]
    if save and len(errors) < len(results):
        click.echo(f"The pictures are in {click.format_filename(save)}", err=as_json)
    for error in errors:
        click.echo(f"Error: {error}", err=True)
    if errors:
        click.get_current_context().exit(detrt.InputError.exit_status)


def _report(results: list[dict[str, Any]]) -> Iterator[str]:
    for entry in results:
        if "error" not in entry:
            count = len(entry["xyxy"])
            yield f"{entry['image']}: {count} {'object' if count == 1 else 'objects'}"
        for name, score, box in zip(entry["class_name"], entry["confidence"], entry["xyxy"], strict=True):
            yield f"  {name} {score:.2f} at {', '.join(f'{side:.0f}' for side in box)}"
