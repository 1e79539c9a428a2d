"""The inputs of a check, and how each model gets them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detrt.conventions import Conventions, Frames, InGraph, Preprocessing, SizeOrder
from detrt.detection.feeding import size_inputs
from detrt.detection.frames import enlarge
from detrt.errors import InputError
from detrt.parity.pixel_values import from_pixels, rescaled, to_pixels
from detrt.shapes import format_shape
from detrt.tensors import (
    Arrays,
    InputRole,
    TensorSpec,
    image_input,
    image_layout,
    input_roles,
    smallest_batch,
)

GENERATED = "generated pictures"
RANDOM = "random inputs"


class FramePictures(NamedTuple):
    """Each sample is a camera's frame. That is too large to keep, so `enlarge` makes it from a smaller picture."""

    size: tuple[int, int]
    """This is the frames' height and width."""
    pictures: NDArray[np.uint8]
    """These are `[samples, height, width, 3]`, in RGB order."""


@dataclass(frozen=True)
class Samples:
    origin: str
    """This says in words where they come from."""
    sizes: list[tuple[int, int]]
    """These are each image's width and height before it was resized."""
    batched: Arrays
    """These inputs have a row for each image. The `shared` ones are the same for all."""
    shared: Arrays
    views: int = 1
    """Each image is followed by other views of it, so that it takes this many rows."""
    files: tuple[str, ...] = ()
    """These are the names of the images' files, where they are known."""
    frames: FramePictures | None = None
    """The `batched` inputs were made from these frames, on the CPU."""
    enlarged_to: tuple[int, int] | None = None
    """The only input holds the pictures of frames, and `feeds` brings them to this height and width."""

    def __len__(self) -> int:
        return len(self.sizes)

    def __str__(self) -> str:
        return f"{self.image_count} {self.origin}" + (f", each in {self.views} views" if self.views > 1 else "")

    @property
    def image_count(self) -> int:
        return len(self) // self.views

    def first_copies(self) -> dict[int, int]:
        """Map each row to the first that holds the same picture, as every view of a blank image does."""
        images = next((array for array in self.batched.values() if image_layout(array.shape)), ())
        first: dict[int, int] = {}
        return {row: first.setdefault(hash(image.tobytes()), row) for row, image in enumerate(images)}

    def name(self, row: int) -> str:
        image, view = divmod(row, self.views)
        return ("a view of " if view else "") + (self.files[image] if self.files else f"image {image + 1}")

    def batches(self, size: int) -> list[list[int]]:
        """Return the numbers of the images in each batch. The last is filled up from the start."""
        return (np.arange(math.ceil(len(self) / size) * size).reshape(-1, size) % len(self)).tolist()

    def feeds(self, images: list[int]) -> Arrays:
        if self.enlarged_to:
            return {name: enlarge(array[images], self.enlarged_to) for name, array in self.batched.items()}
        return {name: array[images] for name, array in self.batched.items()} | self.shared

    def has_frames(self, frames: Frames) -> bool:
        return self.frames is not None and self.frames.size == frames.size

    def for_in_graph(self, inputs: Mapping[str, TensorSpec], in_graph: InGraph, recorded: Preprocessing) -> "Samples":
        """Return the samples for a graph that makes the model's input itself. They were scaled as `recorded`."""
        ((name, spec),) = inputs.items()
        if (frames := in_graph.frames) is None:
            pixels = self.for_inputs({name: replace(spec, dtype="uint8")}, recorded)
            return replace(pixels, batched={name: pixels.batched[name].astype(spec.dtype)})
        if self.frames is None or not self.has_frames(frames):
            raise InputError(
                f"the reference data was not recorded on {frames}: "
                "as the original, name the model or the .swapped.onnx file that build kept"
            )
        pictures = self.frames.pictures[..., :: -1 if frames.channels == "bgr" else 1]
        return replace(self, batched={name: pictures}, shared={}, enlarged_to=frames.size)

    def smallest_feeds(self, inputs: Mapping[str, TensorSpec]) -> Iterator[Arrays]:
        """Yield all samples for a model with these inputs, in the smallest batches that it takes."""
        return map(self.for_inputs(inputs).feeds, self.batches(smallest_batch(inputs)))

    def range_feeds(
        self, inputs: Mapping[str, TensorSpec], recorded: Preprocessing, conventions: Conventions
    ) -> Iterator[Arrays]:
        """Yield the samples as the model may get them in use, to find how large its tensors grow.

        They were scaled as `recorded`. If the model's own scaling is unknown, they come in each usual one.
        """
        image = image_input(inputs)
        for scaling in conventions.likely_scalings():
            for feeds in self.smallest_feeds(inputs):
                if image and feeds[image].dtype.kind == "f" and scaling != recorded:
                    feeds[image] = rescaled(feeds[image], recorded, scaling)
                yield feeds

    def for_inputs(
        self,
        inputs: Mapping[str, TensorSpec],
        preprocessing: Preprocessing | None = None,
        order: SizeOrder | None = None,
    ) -> "Samples":
        """Return the samples under another model's names, types and layout. They went through `preprocessing`.

        If the model's `order` of sizes is given, those inputs are made anew.
        """
        batched, shared, roles, preprocessing = {}, {}, input_roles(inputs), preprocessing or Preprocessing()
        sizes = size_inputs(inputs, self.sizes, order or preprocessing.sizes)
        for name, wanted in inputs.items():
            if name in self.shared and self.shared[name].shape == wanted.shape:
                shared[name] = self.shared[name].astype(wanted.dtype)
                continue
            held = self.batched
            if roles[name] == "image":
                held = {key: _in_layout_of(wanted, array) for key, array in held.items()}
            alike = {key: array for key, array in held.items() if array.shape[1:] == wanted.shape[1:]}
            if name in sizes and (order or name not in alike):
                alike = {name: sizes[name]}
            elif not alike and takes_ones(wanted, roles[name]):
                alike = {name: np.ones((len(self), *wanted.at_batch(1)[1:]), wanted.dtype)}
            if name not in alike and len(alike) != 1:
                listed = ", ".join(f"{key}:{format_shape((None, *a.shape[1:]))}" for key, a in self.batched.items())
                raise InputError(
                    f"the two sides take different inputs: the original has {listed}, "
                    f"and nothing of the shape of the candidate's {name}:{format_shape(wanted.shape)}"
                )
            array = alike.get(name, next(iter(alike.values())))
            if roles[name] == "image":
                array = _in_scale_of(wanted, array, preprocessing)
            batched[name] = np.ascontiguousarray(array, wanted.dtype)
        return replace(self, batched=batched, shared=shared)


def _in_layout_of(wanted: TensorSpec, array: NDArray[Any]) -> NDArray[Any]:
    """Move the channels of a batch of images to where an input wants them. Any other array is returned as it is."""
    have, want = image_layout(array.shape), image_layout(wanted.shape)
    if not (have and want):
        return array
    return np.moveaxis(have.planes(array), 1, -1) if want.channels_last else have.planes(array)


def _in_scale_of(wanted: TensorSpec, images: NDArray[Any], preprocessing: Preprocessing) -> NDArray[Any]:
    """An input of integers takes pixels as they are, and one of floats takes them scaled."""
    if (np.dtype(wanted.dtype).kind == "f") == (images.dtype.kind == "f"):
        return images
    if images.dtype.kind != "f":
        return from_pixels(images, preprocessing)
    if (pixels := to_pixels(images, preprocessing)) is None:
        raise InputError(
            f"the original's inputs are not scaled pixels as described, so a {wanted.dtype} input cannot take them"
        )
    return pixels


def takes_ones(spec: TensorSpec, role: InputRole) -> bool:
    """Tell whether an input is a pixel mask, or holds integers that are likely to be some other mask."""
    return role == "mask" or (role != "image" and np.dtype(spec.dtype).kind != "f")
