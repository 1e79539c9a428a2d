"""Reading a COCO annotation file, and checking it against its images."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from detrt.detection.images import upright_size
from detrt.errors import InputError
from detrt.files import GIB, read_settings

MAX_BYTES = 2 * GIB

_Length = Annotated[FiniteFloat, Field(ge=0)]
_NAMED = 5
_LARGEST_FRACTION = 1.01
_MARGIN = 0.1
"""A box may reach past its image by this share of it."""
_MOST_OVERSHOOTS = 0.1


@dataclass(frozen=True, slots=True)
class _Image:
    id: int | str
    file_name: str
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None


@dataclass(frozen=True, slots=True)
class _Annotation:
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, _Length, _Length]
    area: _Length | None = None
    iscrowd: bool = False


@dataclass(frozen=True, slots=True)
class _Category:
    id: int
    name: str
    supercategory: str | None = None


@dataclass(frozen=True)
class _File:
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


@dataclass(frozen=True)
class Truth:
    categories: dict[int, str]
    """Names by id."""
    objects: NDArray[np.float64]
    """Rows of image number, category id, x, y, width, height, area, and 1 for a crowd."""
    parents: frozenset[str | None] = frozenset()
    """These are the names that categories other than 0 give as their supercategory."""


@dataclass(frozen=True)
class Dataset:
    files: list[Path]
    sizes: list[tuple[float | None, float | None]]
    truth: Truth

    def subset(self, images: Sequence[int]) -> "Dataset":
        """Return the data set of these images alone. Their numbers are in rising order."""
        objects = self.truth.objects[np.isin(self.truth.objects[:, 0], images)]
        if objects[:, 7].all():
            raise InputError(f"the {len(images)} images that are left to score on have no objects to find")
        objects[:, 0] = np.searchsorted(images, objects[:, 0])
        files, sizes = [self.files[i] for i in images], [self.sizes[i] for i in images]
        return Dataset(files, sizes, replace(self.truth, objects=objects))


def _refuse(what: str, problems: Sequence[object]) -> None:
    if problems:
        more = [f"and {len(problems) - _NAMED} more"] if len(problems) > _NAMED else []
        raise InputError("\n  ".join([f"{what}:", *map(str, problems[:_NAMED]), *more]))


def read_annotations(path: Path, folder: Path) -> Dataset:
    """Images are numbered in the order of their ids, which is how COCO's own evaluation breaks ties."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    malformed = f"{path} is not a sound COCO annotation file"
    try:
        stored = TypeAdapter(_File).validate_json(read_settings(path, MAX_BYTES))
    except ValidationError as error:
        found = error.errors(include_input=False, include_url=False)
        _refuse(malformed, [f"{'.'.join(map(str, e['loc'])) or 'the file'}: {e['msg']}" for e in found])
        raise

    images = sorted(stored.images, key=lambda image: (isinstance(image.id, str), image.id))
    numbers = {str(image.id): number for number, image in enumerate(images)}
    categories = {category.id: category.name for category in sorted(stored.categories, key=lambda c: c.id)}
    problems = [
        f"{count} {group} have the id {key}"
        for group, members in (("images", images), ("categories", stored.categories))
        for key, count in Counter(str(member.id) for member in members).items()
        if count > 1
    ]
    for index, annotation in enumerate(stored.annotations):
        if str(annotation.image_id) not in numbers:
            problems.append(f"annotations.{index}: no image has the id {annotation.image_id}")
        if annotation.category_id not in categories:
            problems.append(f"annotations.{index}: no category has the id {annotation.category_id}")
    if all(annotation.iscrowd for annotation in stored.annotations):
        problems.append("it has no objects to find")
    _refuse(malformed, problems)
    # Some tools write an area of 0 for an object without a mask.
    objects = [
        (numbers[str(a.image_id)], a.category_id, *a.bbox, a.area or a.bbox[2] * a.bbox[3], a.iscrowd)
        for a in stored.annotations
    ]
    return Dataset(
        [folder / image.file_name.replace("\\", "/") for image in images],
        [(image.width, image.height) for image in images],
        Truth(categories, np.array(objects, np.float64), frozenset(c.supercategory for c in stored.categories if c.id)),
    )


def check_images(files: Iterable[Path], dataset: Dataset) -> None:
    """Reads headers alone. Boxes that were drawn at another size or rotation would give a wrong score."""
    problems, sizes = [], []
    for path, (width, height) in zip(files, dataset.sizes, strict=True):
        try:
            sizes.append(size := upright_size(path))
        except InputError as error:
            problems.append(str(error))
            continue
        if width and height and size != (width, height):
            problems.append(f"{path}: it is {size[0]}x{size[1]} when upright, and annotated as {width:g}x{height:g}")
    _refuse(f"{len(problems)} of the {len(dataset.sizes)} annotated images cannot be used", problems)
    objects = dataset.truth.objects
    _check_boxes(objects[:, 2:6], np.array(sizes)[objects[:, 0].astype(np.intp)])


def _check_boxes(boxes: NDArray[np.float64], sizes: NDArray[np.int64]) -> None:
    """Refuse boxes that cannot be COCO's. `sizes` has the width and height of each one's image."""
    expected = "but COCO's are left, top, width and height in pixels"
    if boxes.max() <= _LARGEST_FRACTION:
        raise InputError(f"the annotations' boxes are normalized, running from 0 to 1, {expected}")
    overshoots = (boxes[:, :2] + boxes[:, 2:] > (1 + _MARGIN) * sizes).any(1)
    could_be_corners = (boxes[:, 2:] >= boxes[:, :2]).all() and (boxes[:, 2:] <= (1 + _MARGIN) * sizes).all()
    if could_be_corners and overshoots.any():
        raise InputError(f"the annotations' boxes are two corners each, {expected}")
    if overshoots.mean() > _MOST_OVERSHOOTS:
        raise InputError(
            f"{overshoots.sum()} of the {len(boxes)} annotated boxes reach far past their image, as centres or "
            f"another image size would make them, {expected}"
        )
