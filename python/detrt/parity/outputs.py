"""Cutting a batch's outputs into each image's, and sorting an image's outputs by what they mean."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detrt.conventions import Conventions, Signature
from detrt.detection.signatures import Detections, read, recognize, signature_by_names
from detrt.shapes import Shape
from detrt.tensors import Arrays

_PADDING = 1e30


def split_batch(outputs: Arrays, size: int, recorded: Sequence[Arrays] = ()) -> list[Arrays]:
    """Return each image's outputs, as a batch of one would give them.

    The outputs that were `recorded` for single images show which axis is the batch, where it is not the first. An
    output with no such axis is left out if it depends on the images, since it then depends on all of them.
    """
    images: list[Arrays] = [{} for _ in range(size)]
    for name, array in outputs.items():
        known = [image[name] for image in recorded if name in image]
        axis = _batch_axis(array.shape, size, {single.shape for single in known})
        if axis is None and size > 1 and not all(np.array_equal(single, known[0]) for single in known):
            continue
        for image, part in zip(images, [array] * size if axis is None else np.split(array, size, axis), strict=True):
            image[name] = part
    return images


def _batch_axis(shape: Shape, size: int, single_shapes: Collection[Shape]) -> int | None:
    if size == 1 or (shape in single_shapes and len(single_shapes) == 1 and shape[:1] != (1,)):
        return None
    if len(single_shapes) == 1:
        (single,) = single_shapes
        for axis in range(len(single)):
            if shape == (*single[:axis], size * single[axis], *single[axis + 1 :]):
                return axis
    has_batch_first = all(single[:1] == (1,) for single in single_shapes)
    return 0 if shape[:1] == (size,) and has_batch_first else None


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
        detections = read({name: outputs[name][0] for name in names}, signature, size, conventions)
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
