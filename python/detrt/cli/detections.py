"""Printing detections as they come, as words or as JSON. Nothing is kept but a tally for each video."""

import json
import signal
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import click

from detrt.cli.output import Terminal, error_blocks
from detrt.cli.reports import plural
from detrt.detection.boxes import Boxes
from detrt.detection.masks import run_lengths


@dataclass
class _Tally:
    frames: int = 0
    dropped: int = 0
    first_at: float = field(default_factory=time.monotonic)
    last_at: float = 0.0

    def __str__(self) -> str:
        seconds = self.last_at - self.first_at
        rate = f", {(self.frames - 1) / seconds:.1f} a second" if self.frames > 1 and seconds > 0 else ""
        return plural(self.frames, "frame") + rate + (f", and {self.dropped} dropped" if self.dropped else "")


class Printer:
    def __init__(self, terminal: Terminal, form: Literal["text", "json", "lines"]) -> None:
        """With JSON, all words go to stderr."""
        self._terminal, self._form = terminal, form
        self._videos: dict[str, _Tally] = {}
        self._has_pictures = False
        self.count = self.errors = 0

    def add(self, boxes: Boxes) -> None:
        self._write_entry(boxes)
        if boxes.error:
            self.errors += 1
            self._terminal.show(error_blocks(boxes.error), to_stderr=True)
        elif self._form == "text" or boxes.frame is None:
            self._say(_words(boxes))
        self._has_pictures |= boxes.frame is None and not boxes.error
        if boxes.frame is not None:
            tally = self._videos.setdefault(boxes.image, _Tally())
            tally.frames, tally.dropped, tally.last_at = tally.frames + 1, boxes.dropped, time.monotonic()

    def finish(self, failure: tuple[str, int] | None, saved: Path | None) -> None:
        """The `failure` is the message and the exit status of what cut the work short."""
        has_results = self.count > self.errors
        if failure:
            self._write_entry(Boxes("", error=failure[0]), exit_status=failure[1])
        if self._form == "json":
            self._terminal.write("]" if self.count else "[]")
        for name, tally in self._videos.items():
            self._say([f"{name}: {tally}"])
        if saved and has_results and (not failure or failure[1] == 128 + signal.SIGINT):
            kinds = ["pictures"] * self._has_pictures + ["videos"] * bool(self._videos)
            self._say([f"The {' and '.join(kinds)} are in {saved}"])

    def _say(self, lines: Iterable[str]) -> None:
        self._terminal.show(lines, to_stderr=self._form != "text")

    def _write_entry(self, boxes: Boxes, **more: object) -> None:
        """In a JSON list the comma starts the next line, so that each line is whole as soon as it is written."""
        prefix = "" if self._form == "lines" else "," if self.count else "["
        line = "" if self._form == "text" else prefix + json.dumps(_entry(boxes) | more)
        self.count += 1  # An interrupt that comes during the write must find the entry counted.
        if line:
            self._terminal.write(line)


def _entry(boxes: Boxes) -> dict[str, Any]:
    entry: dict[str, Any] = {"image": click.format_filename(boxes.image)}
    if boxes.frame is not None:
        entry |= {"frame": boxes.frame, "time": round(boxes.time or 0, 6), "dropped": boxes.dropped}
    entry |= {
        "xyxy": boxes.xyxy.astype(float).round(3).tolist(),
        "confidence": boxes.confidence.astype(float).round(6).tolist(),
        "class_id": boxes.class_id.tolist(),
        "class_name": boxes.class_name,
    }
    if boxes.coarse_masks is not None:
        entry["mask"] = [run_lengths(mask) for mask in boxes.coarse_masks]
    return entry | ({"error": click.format_filename(boxes.error)} if boxes.error else {})


def _words(boxes: Boxes) -> Iterator[str]:
    moment = "" if boxes.frame is None else f", frame {boxes.frame} at {boxes.time:.2f} s"
    yield f"{boxes.image}{moment}: {plural(len(boxes), 'object')}"
    for name, score, box in zip(boxes.class_name, boxes.confidence, boxes.xyxy, strict=True):
        yield f"  {name} {score:.2f} at {', '.join(f'{side:.0f}' for side in box)}"
