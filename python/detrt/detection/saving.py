"""Saving pictures and videos with their boxes drawn, under names that replace no input."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from detrt.detection.boxes import Boxes
from detrt.detection.drawing import draw_boxes
from detrt.detection.video.names import as_video
from detrt.files import staged

if TYPE_CHECKING:
    from detrt.detection.video.writing import VideoWriter

_MAX_STEM_BYTES = 200


class Saver:
    """Close it to finish the videos. They hold the frames so far, whatever ended the work."""

    def __init__(self, folder: Path, sources: Sequence[object]) -> None:
        self._folder = folder
        self._taken = {os.path.realpath(source) for source in sources if isinstance(source, str | os.PathLike)}
        self._numbers: dict[str, Iterator[int]] = {}
        self._videos: dict[str, tuple[VideoWriter, ExitStack]] = {}
        """By each source's name, these are its writer and what finishes its file."""

    def add(self, image: Image.Image | None, boxes: Boxes) -> Boxes:
        """Draw the boxes on the image, if there is one, and return them."""
        if image:
            self._write(draw_boxes(image, boxes), boxes)
        return boxes

    def _write(self, drawn: Image.Image, boxes: Boxes) -> None:
        if boxes.frame is None:
            path = self._new_path(boxes.image, "jpg")
            with staged([path]) as scratch:
                drawn.save(scratch / path.name, quality=92)
            return
        if boxes.frame == 0:  # Files are read one after another, so those before this one have ended.
            for name in [name for name in self._videos if (video := as_video(name)) and video.is_file]:
                self._finish(name)
        if boxes.image not in self._videos:
            self._videos[boxes.image] = self._open(drawn, boxes)
        self._videos[boxes.image][0].write(drawn, boxes.time or 0)

    def _finish(self, name: str) -> None:
        """Put one source's video in its place."""
        self._videos.pop(name)[1].close()

    def close(self) -> None:
        with ExitStack() as finishing:
            for name in self._videos:
                finishing.callback(self._finish, name)

    def _open(self, first: Image.Image, boxes: Boxes) -> tuple["VideoWriter", ExitStack]:
        from detrt.detection.video.writing import VideoWriter

        path = self._new_path(boxes.image, "mp4")
        with ExitStack() as resources:
            scratch = resources.enter_context(staged([path]))
            writer = resources.enter_context(closing(VideoWriter(scratch / path.name, first.size)))
            return writer, resources.pop_all()

    def _new_path(self, name: str, suffix: str) -> Path:
        """Return `NAME.boxes.SUFFIX`, numbered where that is another source's or is itself an input."""
        _, is_url, place = name.partition("://")
        stem = re.sub(r"[^\w.]+", "-", place).strip("-.") if is_url else Path(name).stem
        stem = re.sub(r"^image (?=\d+$)", "image-", os.fsdecode(os.fsencode(stem)[:_MAX_STEM_BYTES]))
        numbers = self._numbers.setdefault(f"{stem}.{suffix}", count(1))
        paths = (self._folder / f"{stem}{f'-{n}' if n > 1 else ''}.boxes.{suffix}" for n in numbers)
        path = next(path for path in paths if os.path.realpath(path) not in self._taken)
        self._taken.add(os.path.realpath(path))
        return path
