"""`detrt detect`, and the detector behind it."""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from itertools import starmap
from pathlib import Path
from types import TracebackType

from PIL import Image

from detrt.conventions import ChannelOrder
from detrt.detection.boxes import Boxes
from detrt.detection.counting import counted
from detrt.detection.intake import Images, Item, Reading, count_pictures, list_sources
from detrt.detection.pipeline import Pipeline
from detrt.detection.saving import Saver
from detrt.detection.video.names import as_video
from detrt.errors import InputError, out_of_memory_is_named
from detrt.options import DetectOptions, validated
from detrt.progress import Notice, Progress, silent
from detrt.sources.backends import open_backend
from detrt.sources.names import Model


class UnreadableImagesError(InputError):
    """Some images could not be read. `results` has an entry for every image, as `Detector.stream` gives them."""

    def __init__(self, results: list[Boxes]) -> None:
        super().__init__("; ".join(boxes.error for boxes in results if boxes.error))
        self.results = results


class Detector:
    """Finds objects with an engine, an ONNX file or a checkpoint. Close it, or use `with`, to free the GPU at once."""

    @out_of_memory_is_named
    def __init__(
        self,
        model: Model,
        options: DetectOptions | None = None,
        progress: Progress = silent,
        *,
        examples: Sequence[Item] = (),
    ) -> None:
        """If the model does not say how its pixels are scaled, eight `examples` of images or one video may show it."""
        options = validated(options, DetectOptions)
        backend, self.description, self.assumed = open_backend(model, options.run, examples, progress)
        self.where, self.threshold = backend.where, options.threshold
        self._pipeline = Pipeline(backend, self.description)

    def __call__(self, images: Images, *, channels: ChannelOrder = "rgb") -> list[Boxes]:
        """Return an entry for each image and each frame of a video.

        `images` is one or more files, folders, Pillow images or arrays. `channels` is the order of an array's colours.
        """
        results = list(self._pipeline.detect(images, self.threshold, Reading(channels, fills_batches=True)))
        if any(boxes.error for boxes in results):
            raise UnreadableImagesError(results)
        return results

    def stream(
        self, images: Images, *, channels: ChannelOrder = "rgb", live: bool = False
    ) -> Generator[Boxes, None, None]:
        """Yield each entry as soon as it is ready. An image that cannot be read has `error` set.

        `images` may also name cameras and streams, which drop their oldest frames if the model falls behind. With
        `live`, so does an iterator.
        """
        return self._pipeline.detect(images, self.threshold, Reading(channels, live))

    def stream_with_images(
        self, images: Images, *, channels: ChannelOrder = "rgb", live: bool = False
    ) -> Generator[tuple[Image.Image | None, Boxes], None, None]:
        """Yield the same, each after its upright RGB image. That is None where the entry has an `error`."""
        with closing(self._pipeline.results(images, self.threshold, Reading(channels, live))) as results:
            for picture, boxes in results:
                yield None if boxes.error else self._pipeline.read_image(picture), boxes

    def class_count(self) -> int | None:
        """None where the model gives labels and nothing shows how many there are."""
        return self._pipeline.class_count()

    def close(self) -> None:
        self._pipeline.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()


@out_of_memory_is_named
def detect(
    model: Model,
    images: Images,
    save: str | os.PathLike[str] | None = None,
    options: DetectOptions | None = None,
    progress: Progress = silent,
) -> list[Boxes]:
    """Return all that `detect_stream` yields."""
    return list(detect_stream(model, images, save, options, progress))


def detect_stream(
    model: Model,
    images: Images,
    save: str | os.PathLike[str] | None = None,
    options: DetectOptions | None = None,
    progress: Progress = silent,
) -> Generator[Boxes, None, None]:
    """Yield an entry for each image and each frame, with `error` set if it cannot be read.

    `save` is a folder for pictures and videos with the boxes drawn. A video is finished when the generator ends.
    """
    sources = list(list_sources(images))
    total = count_pictures(sources)
    with ExitStack() as resources:
        detector = resources.enter_context(Detector(model, options, progress, examples=sources))
        for setting in detector.assumed:
            progress(Notice(f"Assumed: {setting}"))
        results: Iterable[Boxes]
        if save is None:
            results = resources.enter_context(closing(detector.stream(sources)))
        else:
            saver = resources.enter_context(closing(Saver(Path(save), sources)))
            results = starmap(saver.add, resources.enter_context(closing(detector.stream_with_images(sources))))
        unit = "frames" if any(map(as_video, sources)) else "images"
        yield from counted(results, total, f"Detecting in {detector.where}", progress, unit)
