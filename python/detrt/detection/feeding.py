"""Filling one image's row of a detector's inputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detrt.conventions import Preprocessing, SizeOrder
from detrt.detection.quick_resize import quick_resize
from detrt.detection.resizing import fitted_size, write_planes
from detrt.errors import InputError
from detrt.shapes import format_shape
from detrt.tensors import Arrays, TensorSpec, input_roles, require_image

UPSTREAM_SIZES = "orig_target_sizes"
_RESIZED_SHAPE, SCALE_FACTOR = "im_shape", "scale_factor"
"""PaddleDetection's models take these two in place of the image's size."""


@dataclass(frozen=True)
class Placement:
    """The width and height that the model's boxes are fractions of, in the image's own pixels."""

    extent: tuple[float, float]
    canvas: tuple[float, ...] | None = None
    """This is the same for the model's whole input, which masks cover. None is the `extent`."""
    image_size: tuple[int, int] | None = None
    """None is the `extent`."""

    @property
    def rounded(self) -> tuple[int, int]:
        return round(self.extent[0]), round(self.extent[1])


def size_inputs(inputs: Mapping[str, TensorSpec], extents: Sequence[tuple[int, int]], order: SizeOrder) -> Arrays:
    """Return the inputs that tell a model the size of each image. The `extents` are widths and heights."""
    sizes, arrays = np.array(extents), {}
    for name in (name for name, role in input_roles(inputs).items() if role == "sizes"):
        values = sizes
        if name in (_RESIZED_SHAPE, SCALE_FACTOR) and SCALE_FACTOR in inputs:
            resized = np.broadcast_to(np.array(require_image(inputs, name)[1].size[::-1]), sizes.shape)
            values = resized if name == _RESIZED_SHAPE else resized / sizes
        values = values if order == "wh" else values[:, ::-1]
        arrays[name] = values.astype(inputs[name].dtype)
    return arrays


def fill_mask(mask: NDArray[Any], covered: tuple[int, int], size: tuple[int, ...]) -> None:
    """Mark the `covered` width and height of an input of this height and width. The mask may be coarser than it."""
    rows, columns = (
        math.ceil(side * part / whole) for side, part, whole in zip(mask.shape, covered[::-1], size, strict=True)
    )
    mask[:rows, :columns] = 1
    mask[rows:] = mask[:, columns:] = 0


def can_feed(inputs: Mapping[str, TensorSpec]) -> bool:
    """Tell whether an image is all that it takes to fill a model's inputs."""
    roles = input_roles(inputs).values()
    return "image" in roles and "other" not in roles


class Feeder:
    """Knows an image input, inputs of the image's size, and a mask of real pixels."""

    def __init__(self, inputs: Mapping[str, TensorSpec], preprocessing: Preprocessing) -> None:
        self._inputs, self._preprocessing = inputs, preprocessing
        roles = input_roles(inputs)
        self._masks = [name for name, role in roles.items() if role == "mask"]
        self._has_sizes = "sizes" in roles.values()
        if not can_feed(inputs):
            listed = ", ".join(f"{name}:{format_shape(spec.shape)}" for name, spec in inputs.items())
            raise InputError(
                f"the inputs ({listed}) are not a whole detector's: an image of one or three channels, "
                "and perhaps its size or a pixel mask"
            )
        self._image, self._layout = require_image(inputs, "detecting")

    def clear(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Give new arrays values that a model can run on."""
        for name in self._inputs:
            arrays[name].fill(name != self._image)

    def fill(self, arrays: Mapping[str, NDArray[Any]], row: int, image: Image.Image) -> Placement:
        covered = fitted_size(image.size, self._layout.fixed_size, self._preprocessing)
        planes = self._layout.planes(arrays[self._image][row])
        write_planes(planes, quick_resize(image, covered, self._preprocessing), self._preprocessing)
        placement, others = self.other_inputs(image.size)
        for name, values in others.items():
            arrays[name][row] = values
        return placement

    def other_inputs(self, size: tuple[int, int]) -> tuple[Placement, Arrays]:
        """Return where an image of this width and height lies in the input, and its row of each other input."""
        height, width = self._layout.fixed_size
        covered = fitted_size(size, (height, width), self._preprocessing)
        rows = {name: self._inputs[name].empty(1)[0] for name in self._masks}
        for mask in rows.values():
            fill_mask(mask, covered, (height, width))
        # A model that is given a mask leaves the padding out, and any other takes it for a part of the image.
        whole = size[0] * width / covered[0], size[1] * height / covered[1]
        placement = Placement(size if self._masks else whole, whole, size)
        if self._has_sizes:
            sizes = size_inputs(self._inputs, [placement.rounded], self._preprocessing.sizes)
            rows |= {name: values[0] for name, values in sizes.items()}
        return placement, rows
