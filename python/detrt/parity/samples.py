"""The inputs of a check: the user's images or generated pictures, and whatever else the model reads."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detrt.conventions import Conventions, Preprocessing, SizeOrder
from detrt.detection.counting import spread
from detrt.detection.feeding import fill_mask, size_inputs
from detrt.detection.images import find_images, read_image
from detrt.detection.resizing import fitted_size, mean_and_std, preprocess_into
from detrt.detection.scenes import draw_scene
from detrt.errors import InputError
from detrt.files import readable
from detrt.options import CheckOptions
from detrt.parity.views import other_view, view_count
from detrt.shapes import format_shape
from detrt.tensors import (
    Arrays,
    InputRole,
    TensorSpec,
    batch_input,
    elements_per_image,
    image_input,
    image_layout,
    input_roles,
    is_large,
    require_image,
    smallest_batch,
)

DEFAULT_COUNT = 32
MAX_ELEMENTS = 2**30
"""This limits all samples together."""
GENERATED = "generated pictures"
RANDOM = "random inputs"
_LARGE_GENERATED_COUNT = 8
"""Generated pictures say little about most models, so few are run where they take long."""
_LEAST_SIDE = 32
_SEED = 7
_MASKED_SHARE = 0.2
_PIXEL_ERROR = 0.2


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
        return {name: array[images] for name, array in self.batched.items()} | self.shared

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
                    feeds[image] = _rescaled(feeds[image], recorded, scaling)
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
            elif not alike and _takes_ones(wanted, roles[name]):
                alike = {name: np.ones((len(self), *wanted.at_batch(1)[1:]), wanted.dtype)}
            if name not in alike and len(alike) != 1:
                listed = ", ".join(f"{key}:{format_shape((None, *a.shape[1:]))}" for key, a in self.batched.items())
                raise InputError(
                    f"the original's inputs ({listed}) have nothing for {name}:{format_shape(wanted.shape)}"
                )
            array = alike.get(name, next(iter(alike.values())))
            if roles[name] == "image":
                array = _in_scale_of(wanted, array, preprocessing)
            batched[name] = np.ascontiguousarray(array, wanted.dtype)
        return replace(self, batched=batched, shared=shared)


def make_samples(
    inputs: Mapping[str, TensorSpec],
    preprocessing: Preprocessing,
    options: CheckOptions,
    views: int | None = None,
    files: Sequence[Path] = (),
) -> Samples:
    """Every dimension of the `inputs` but the batch is fixed. By default, small inputs get several `views`.

    If `files` are given, they are the ones to take of the options' images.
    """
    rng, elements = np.random.default_rng(_SEED), elements_per_image(inputs)
    count = options.samples or (_LARGE_GENERATED_COUNT if is_large(inputs) and not options.images else DEFAULT_COUNT)
    files = files or spread(image_files(options), count)
    views = (views or view_count(len(files), elements)) if files else 1
    count = len(files) * views or count
    if count * elements > MAX_ELEMENTS:
        raise InputError(f"{count} samples of this size are too many to hold: lower --samples")
    batched, shared, sizes, origin = {}, {}, [(1, 1)] * count, RANDOM
    _refuse_image_without_batch(inputs)
    if files or image_input(inputs):
        name, layout = require_image(inputs, "--images")
        batched[name] = np.empty((count, *inputs[name].at_batch(1)[1:]), inputs[name].dtype)
        planes = layout.planes(batched[name])
        images = (
            _views(files, views, rng, preprocessing.bits)
            if files
            else _scenes(rng, math.isqrt(planes[0, 0].size), count)
        )
        for number, image in enumerate(images):
            sizes[number] = image.size
            preprocess_into(planes[number], image, preprocessing)
        for mask in (mask for mask, role in input_roles(inputs).items() if role == "mask"):
            batched[mask] = np.empty((count, *inputs[mask].at_batch(1)[1:]), inputs[mask].dtype)
            for row, size in zip(batched[mask], sizes, strict=True):
                fill_mask(row, fitted_size(size, planes.shape[2:], preprocessing), planes.shape[2:])
        origin = f"images of {readable(options.images)}" if options.images else GENERATED

    batch, roles = inputs[batch_input(inputs)].shape[0], input_roles(inputs)
    implied = size_inputs(inputs, sizes, preprocessing.sizes)
    for name, spec in inputs.items():
        shape = (count, *spec.at_batch(1)[1:])
        if name in batched:
            continue
        if spec.shape[0] not in (None, batch):
            shared[name] = _noise(rng, spec.at_batch(1), spec.dtype)
        elif name in implied:
            batched[name] = implied[name]
        else:
            batched[name] = (
                np.ones(shape, spec.dtype) if _takes_ones(spec, roles[name]) else _noise(rng, shape, spec.dtype)
            )
    return Samples(origin, sizes, batched, shared, views, tuple(readable(file.name) for file in files))


def _refuse_image_without_batch(inputs: Mapping[str, TensorSpec]) -> None:
    name, spec = next(iter(inputs.items()))
    layout = image_layout((1, *spec.shape))
    if (
        not image_input(inputs)
        and layout
        and layout.channels == 3
        and all((side or 0) >= _LEAST_SIDE for side in layout.size)
    ):
        raise InputError(
            f"the input {name}:{format_shape(spec.shape)} is an image with no batch axis: export it with one"
        )


def image_files(options: CheckOptions) -> list[Path]:
    return find_images(options.images) if options.images else []


def to_pixels(images: NDArray[Any], preprocessing: Preprocessing) -> NDArray[np.uint8] | None:
    """Return a batch of images as they were before they were scaled, or None if they are not scaled pixels."""
    mean, std = _mean_and_std(images, preprocessing)
    pixels = np.empty(images.shape, np.uint8)
    for number, image in enumerate(images):
        exact = (image * std + mean) / np.float32(preprocessing.scale)
        rounded = exact.round().clip(0, 255)
        if not np.abs(exact - rounded).max() <= _PIXEL_ERROR:
            return None
        pixels[number] = rounded
    return pixels


def from_pixels(pixels: NDArray[Any], preprocessing: Preprocessing) -> NDArray[np.float32]:
    """Scale a batch of images, to the very values that `preprocess_into` gives."""
    mean, std = _mean_and_std(pixels, preprocessing)
    images = np.multiply(pixels, np.float32(preprocessing.scale), dtype=np.float32)
    images -= mean
    images /= std
    return images


def _rescaled(images: NDArray[Any], old: Preprocessing, new: Preprocessing) -> NDArray[Any]:
    """Return a batch of images as the `new` pre-processing would have scaled them."""
    mean, std = _mean_and_std(images, old)
    return from_pixels((images * std + mean) / np.float32(old.scale), new).astype(images.dtype)


def _mean_and_std(images: NDArray[Any], preprocessing: Preprocessing) -> NDArray[np.float32]:
    """Return the two, each in a shape that broadcasts over one image of the batch."""
    layout = image_layout(images.shape)
    assert layout is not None
    return mean_and_std(preprocessing, layout.channels).reshape(layout.shape(2, (1, 1)))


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


def _takes_ones(spec: TensorSpec, role: InputRole) -> bool:
    """Tell whether an input is a pixel mask, or holds integers that are likely to be some other mask."""
    return role == "mask" or (role != "image" and np.dtype(spec.dtype).kind != "f")


def _views(files: Sequence[Path], views: int, rng: np.random.Generator, bits: int | None) -> Iterator[Image.Image]:
    for image in (read_image(file, bits=bits) for file in files):
        yield image
        yield from (other_view(image, rng) for _ in range(views - 1))


def _scenes(rng: np.random.Generator, side: int, count: int) -> Iterator[Image.Image]:
    return (draw_scene(rng, side=max(side, 256), textured=True).image for _ in range(count))


def _noise(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape, np.float32).astype(dtype)
    return (rng.random(shape) < _MASKED_SHARE).astype(dtype)
