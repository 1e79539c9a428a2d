"""The type, shape and role of a detector's inputs and outputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from detrt.errors import InputError
from detrt.shapes import Shape

Arrays = dict[str, NDArray[Any]]
"""The values of a model's inputs or outputs, by name."""

InputRole = Literal["image", "sizes", "mask", "other"]
"""An input holds the pixels, each image's width and height, a mask of the real pixels, or something else."""

LARGE_INPUT = 3 * 512 * 512


@dataclass(frozen=True)
class TensorSpec:
    """The type and shape of an input or an output. None stands for a dynamic dimension."""

    dtype: str
    shape: tuple[int | None, ...]

    @property
    def free_batch(self) -> bool:
        return self.shape[:1] == (None,)

    def at_batch(self, batch: int) -> Shape:
        return tuple(batch if dimension is None else dimension for dimension in self.shape)

    def empty(self, batch: int) -> NDArray[Any]:
        return np.empty(self.at_batch(batch), self.dtype)


def smallest_batch(inputs: Mapping[str, TensorSpec]) -> int:
    """Return a model's fixed batch size, or 1 if its batch is dynamic."""
    return inputs[batch_input(inputs)].at_batch(1)[0]


def is_large(inputs: Mapping[str, TensorSpec]) -> bool:
    """Tell whether one image's inputs are so large that each run on the CPU counts."""
    return elements_per_image(inputs) > LARGE_INPUT


def elements_per_image(inputs: Mapping[str, TensorSpec]) -> int:
    return sum(math.prod(spec.at_batch(1)[1:]) for spec in inputs.values())


@dataclass(frozen=True)
class ImageLayout:
    """Where an image input of four dimensions keeps its colours and its pixels."""

    channels_last: bool
    channels: int
    size: tuple[int | None, ...]
    """These are the height and the width."""

    @property
    def fixed_size(self) -> tuple[int, int]:
        """The height and the width of an input whose sizes have been fixed."""
        height, width = self.size
        assert height is not None
        assert width is not None
        return height, width

    def planes(self, array: NDArray[Any]) -> NDArray[Any]:
        """View one image, or a batch, of this input with the channels before the height and the width."""
        return np.moveaxis(array, -1, -3) if self.channels_last else array

    def shape(self, batch: int, size: tuple[int, int]) -> Shape:
        return (batch, *size, self.channels) if self.channels_last else (batch, self.channels, *size)


def image_layout(shape: Sequence[int | None]) -> ImageLayout | None:
    """Return the layout of a tensor that has the shape of a batch of colour or grey images."""
    if len(shape) != 4:
        return None
    for channels in (3, 1):
        if shape[1] == channels:
            return ImageLayout(False, channels, tuple(shape[2:]))
        if shape[3] == channels:
            return ImageLayout(True, channels, tuple(shape[1:3]))
    return None


def image_input(inputs: Mapping[str, TensorSpec]) -> str | None:
    """Return the name of the first input that has the shape of colour images, or else of grey ones."""
    channels = {name: layout.channels for name, spec in inputs.items() if (layout := image_layout(spec.shape))}
    return max(channels, key=channels.__getitem__, default=None)


def require_image(inputs: Mapping[str, TensorSpec], purpose: str) -> tuple[str, ImageLayout]:
    """Return the image input's name and layout. The error for a model without one begins with the `purpose`."""
    name = image_input(inputs)
    if name is None or (layout := image_layout(inputs[name].shape)) is None:
        raise InputError(f"{purpose} needs a whole detector, with an image input of one or three channels")
    return name, layout


def batch_input(inputs: Mapping[str, TensorSpec]) -> str:
    """Return the name of the input whose first dimension is the batch size: the image, or else the first input."""
    return image_input(inputs) or next(iter(inputs))


def input_roles(inputs: Mapping[str, TensorSpec]) -> dict[str, InputRole]:
    """Tell each input's role from its shape."""
    image = image_input(inputs)
    layout = image_layout(inputs[image].shape) if image else None

    def role(name: str) -> InputRole:
        if name == image:
            return "image"
        if inputs[name].shape[1:] == (2,):
            return "sizes"
        # optimum exports DETR with a pixel mask of 64x64, whatever the image's size.
        is_named_mask = name == "pixel_mask" and len(inputs[name].shape) == 3
        return "mask" if layout and (inputs[name].shape[1:] == layout.size or is_named_mask) else "other"

    return {name: role(name) for name in inputs}
