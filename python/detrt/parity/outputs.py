"""Cutting a batch's outputs into each image's, and sorting an image's outputs by what they mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detrt.conventions import Conventions, Signature
from detrt.detection.signatures import Detections, is_flat, read, recognize, signature_by_names, split_images
from detrt.shapes import Shape
from detrt.tensors import Arrays

_PADDING = 1e30


def batch_axes(outputs: Arrays, size: int, rolled: Arrays | None = None) -> dict[str, int | None]:
    """Take each output's first axis of the batch's size, unless the outputs for the `rolled` batch show another."""
    axes: dict[str, int | None] = {}
    for name, array in outputs.items():
        fitting = [axis for axis, length in enumerate(array.shape) if length == size > 1]
        if rolled and rolled[name].shape == array.shape:
            agreeing = {axis: np.isclose(np.roll(array, 1, axis), rolled[name], rtol=1e-3).sum() for axis in fitting}
            fitting.sort(key=agreeing.__getitem__, reverse=True)
        axes[name] = fitting[0] if fitting else None
    return axes


def split_batch(
    outputs: Arrays, size: int, axes: Mapping[str, int | None], signature: Signature | None = None
) -> list[Arrays]:
    """Return each image's outputs, as a batch of one would give them. One with no batch axis is given to all whole."""
    parts = {}
    for name, array in outputs.items():
        axis = axes[name]
        parts[name] = [array] * size if axis is None or array.shape[axis] != size else np.split(array, size, axis)
    return with_own_rows([{name: parts[name][place] for name in parts} for place in range(size)], outputs, signature)


def with_own_rows(images: list[Arrays], outputs: Arrays, signature: Signature | None) -> list[Arrays]:
    """Give each image its share of outputs that list the whole batch's detections with a count for each image."""
    if not (signature and signature.counts and signature.is_among(outputs)) or not is_flat(
        {name: array.shape for name, array in outputs.items()}, signature
    ):
        return images
    return [image | rows for image, rows in zip(images, split_images(outputs, signature, len(images)), strict=True)]


def split_like(outputs: Arrays, images: Sequence[int], recorded: Sequence[Arrays]) -> list[Arrays]:
    """Cut a candidate's batch into parts like those that were `recorded` for each image.

    An output that cannot be cut so is left out if it depends on the images, since it then depends on all of them.
    """
    parts: list[Arrays] = [{} for _ in images]
    for name, array in outputs.items():
        known = [image[name] for image in recorded if name in image]
        pieces = _cut(array, [known[image].shape for image in images] if known else [], len(images))
        if pieces is None and (len(images) == 1 or all(np.array_equal(single, known[0]) for single in known)):
            pieces = [array] * len(images)
        for part, piece in zip(parts, pieces or (), strict=False):
            part[name] = piece
    return parts


def _cut(array: NDArray[Any], shapes: Sequence[Shape], size: int) -> list[NDArray[Any]] | None:
    """Cut an array into `size` pieces: of these shapes if it is their concatenation, and else by its first axis."""
    if size == 1:
        return None
    for axis in range(array.ndim) if shapes else ():
        rests = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in (*shapes, array.shape)}
        if len(rests) == 1 and (ends := np.cumsum([shape[axis] for shape in shapes]))[-1] == array.shape[axis]:
            return np.split(array, ends[:-1], axis)
    has_batch_first = array.shape[:1] == (size,) and all(shape[:1] == (1,) for shape in shapes)
    return np.split(array, size) if has_batch_first else None


@dataclass(frozen=True)
class ImageOutputs:
    """What a model gave for one image."""

    signature: Signature | None
    """This is None if the outputs are of no known family."""
    detections: Detections | None
    others: Arrays
    """These are the outputs that hold no boxes, scores or labels."""

    def has_row_per_detection(self, name: str) -> bool:
        """Tell whether another output has the shape of masks or keypoints."""
        return self.detections is not None and self.others[name].shape[:2] == (1, len(self.detections.boxes))


def read_outputs(outputs: Arrays, size: tuple[int, int], conventions: Conventions, *, required: bool) -> ImageOutputs:
    """`size` is the image's width and height. If detections are `required`, outputs of no known family are an error."""
    if not required and signature_by_names(outputs, conventions) is None:
        return ImageOutputs(None, None, outputs)
    signature = recognize(outputs, conventions)
    names = signature.roles().values()
    with np.errstate(invalid="ignore"):  # Rows of padding may be infinite.
        detections = read(split_images(outputs, signature, 1)[0], signature, size, conventions)
    return ImageOutputs(signature, detections, {name: array for name, array in outputs.items() if name not in names})


def unexpected_values(array: NDArray[Any], originals: Sequence[NDArray[Any]]) -> str | None:
    """Name the values that are not finite, unless they are an infinity with which the original pads too."""
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return None
    if np.isnan(array).any():
        return "NaN"
    # Padding with the lowest FP32 number is as good as padding with -inf.
    for name, infinity in (("inf", np.inf), ("-inf", -np.inf)):
        is_padding = any((original * np.float32(np.sign(infinity)) >= _PADDING).any() for original in originals)
        if not is_padding and (array == infinity).any():
            return name
    return None
