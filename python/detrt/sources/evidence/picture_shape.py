"""The input size for a model that was trained on undistorted pictures, and must be given stretched ones."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from detrt.detection.images import read_image, upright_size
from detrt.detection.intake import Item, example_images
from detrt.detection.resizing import size_by_edges
from detrt.errors import InputError

PictureSizes = Iterable[tuple[int, int]]
"""These are widths and heights. They are read only if they are needed, so they may come from a generator."""

_MOST_PICTURES = 32
_USUAL_PICTURE = (640, 480)
"""Most photographs of COCO have this shape."""


def sizes_of(sources: Sequence[Item]) -> Iterator[tuple[int, int]]:
    """Yield the sizes of some of the images and videos. What cannot be read is left for its reader to report."""
    with suppress(InputError):
        for image in example_images(sources, _MOST_PICTURES):
            with suppress(InputError):
                yield upright_size(Path(image)) if isinstance(image, str | os.PathLike) else read_image(image).size


def least_distorting_size(edges: tuple[int, int], pictures: PictureSizes) -> tuple[int, int]:
    """Return the height and width that the model's own processor would give the picture of the median shape."""
    by_shape = sorted(pictures, key=lambda size: size[0] / size[1]) or [_USUAL_PICTURE]
    width, height = size_by_edges(by_shape[len(by_shape) // 2], *edges)
    return height, width
