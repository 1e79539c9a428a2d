"""`detrt detect`, and the detector behind it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import count
from pathlib import Path
from types import TracebackType

from detrt.detection.boxes import Boxes
from detrt.detection.counting import counted
from detrt.detection.drawing import draw_boxes
from detrt.detection.images import Source, read_image
from detrt.detection.pipeline import Images, Pipeline, list_sources
from detrt.errors import InputError, out_of_memory_is_named
from detrt.files import staged
from detrt.options import DetectOptions, validated
from detrt.progress import Progress, silent
from detrt.sources.backends import open_backend
from detrt.sources.names import Model

_MAX_STEM_BYTES = 200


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
        examples: Sequence[Source] = (),
    ) -> None:
        """If the model does not say how its pixels are scaled, eight or more `examples` of images may show it."""
        options = validated(options or DetectOptions())
        backend, self.description, self.assumed = open_backend(model, options.run, examples, progress)
        self.where, self.threshold = backend.where, options.threshold
        self._pipeline = Pipeline(backend, self.description)

    def __call__(self, images: Images) -> list[Boxes]:
        """An entry for each image. `images` is one or more files, folders, Pillow images or RGB arrays."""
        results = list(self.stream(images))
        if any(boxes.error for boxes in results):
            raise UnreadableImagesError(results)
        return results

    def stream(self, images: Images) -> Iterator[Boxes]:
        """The same as they come, reading a few images ahead. An image that cannot be read has `error` set."""
        return self._pipeline.detect(images, self.threshold)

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
    """An entry for each image, with `error` set if it cannot be read. `save` is a folder for pictures of the boxes."""
    sources = list(list_sources(images))
    pictures = _picture_paths(sources, Path(save)) if save is not None else [None] * len(sources)
    results = []
    with closing(Detector(model, options, progress, examples=sources)) as detector:
        for setting in detector.assumed:
            progress(f"Assumed: {setting}")
        found = counted(detector.stream(sources), len(sources), f"Detecting in {detector.where}", progress)
        for boxes, source, picture in zip(found, sources, pictures, strict=True):
            if picture and not boxes.error:
                with staged([picture]) as folder:
                    draw_boxes(read_image(source, boxes.image, detector.description.preprocessing.bits), boxes).save(
                        folder / picture.name, quality=92
                    )
            results.append(boxes)
    return results


def _picture_paths(sources: Sequence[Source], folder: Path) -> list[Path | None]:
    """`NAME.boxes.jpg`, numbered where that is another image's picture or is itself an input."""
    files = [Path(source) if isinstance(source, str | os.PathLike) else None for source in sources]
    taken = {os.path.realpath(file) for file in files if file}
    numbers: dict[str, Iterator[int]] = {}
    paths: list[Path | None] = []
    for index, file in enumerate(files):
        stem = os.fsdecode(os.fsencode(file.stem)[:_MAX_STEM_BYTES]) if file else f"image-{index}"
        names = (f"{stem}{f'-{n}' if n > 1 else ''}.boxes.jpg" for n in numbers.setdefault(stem, count(1)))
        path = next(folder / name for name in names if os.path.realpath(folder / name) not in taken)
        taken.add(os.path.realpath(path))
        paths.append(path)
    return paths
