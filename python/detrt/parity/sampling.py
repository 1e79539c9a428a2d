"""Making the inputs of a check: the user's images or generated pictures, and whatever else the model reads."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detrt.conventions import Preprocessing
from detrt.detection.counting import spread
from detrt.detection.feeding import fill_mask, size_inputs
from detrt.detection.frames import enlarge
from detrt.detection.images import find_images, read_image
from detrt.detection.resizing import fitted_size, preprocess_into
from detrt.detection.scenes import draw_scene
from detrt.errors import InputError
from detrt.files import readable
from detrt.options import CheckOptions
from detrt.parity.samples import GENERATED, RANDOM, FramePictures, Samples, takes_ones
from detrt.parity.views import other_view, view_count
from detrt.shapes import format_shape
from detrt.tensors import (
    TensorSpec,
    batch_input,
    elements_per_image,
    image_input,
    image_layout,
    input_roles,
    is_large,
    require_image,
)

DEFAULT_COUNT = 32
MAX_ELEMENTS = 2**30
"""This limits all samples together."""
_LARGE_GENERATED_COUNT = 8
"""Generated pictures say little about most models, so few are run where they take long."""
_LEAST_SIDE = 32
_SEED = 7
_MASKED_SHARE = 0.2


def make_samples(
    inputs: Mapping[str, TensorSpec],
    preprocessing: Preprocessing,
    options: CheckOptions,
    views: int | None = None,
    files: Sequence[Path] = (),
    frame_size: tuple[int, int] | None = None,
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
    _refuse_image_without_batch(inputs)
    if not (files or image_input(inputs)):
        return _with_other_inputs(Samples(RANDOM, [(1, 1)] * count, {}, {}), inputs, preprocessing, rng)
    side = math.isqrt(math.prod(require_image(inputs, "--images")[1].fixed_size))
    images = _views(files, views, rng, preprocessing.bits) if files else _scenes(rng, side, count)
    return replace(
        samples_from(images, count, inputs, preprocessing, frame_size, rng),
        origin=f"images of {readable(options.images)}" if options.images else GENERATED,
        views=views,
        files=tuple(readable(file.name) for file in files),
    )


def samples_from(
    images: Iterable[Image.Image],
    count: int,
    inputs: Mapping[str, TensorSpec],
    preprocessing: Preprocessing,
    frame_size: tuple[int, int] | None = None,
    rng: np.random.Generator | None = None,
) -> Samples:
    """With a `frame_size`, each image is first stretched into a frame of that height and width."""
    name, layout = require_image(inputs, "--images")
    batched, sizes, frames = {name: np.empty((count, *inputs[name].at_batch(1)[1:]), inputs[name].dtype)}, [], None
    if frame_size:
        frames = FramePictures(frame_size, np.empty((count, *map(min, frame_size, layout.fixed_size), 3), np.uint8))
    for number, image in enumerate(images):
        if frames:
            frames.pictures[number] = np.asarray(image.resize(frames.pictures.shape[2:0:-1]))
            image = Image.fromarray(enlarge(frames.pictures[number], frames.size))
        sizes.append(image.size)
        preprocess_into(layout.planes(batched[name][number]), image, preprocessing)
    for mask in (mask for mask, role in input_roles(inputs).items() if role == "mask"):
        batched[mask] = np.empty((count, *inputs[mask].at_batch(1)[1:]), inputs[mask].dtype)
        for row, size in zip(batched[mask], sizes, strict=True):
            fill_mask(row, fitted_size(size, layout.fixed_size, preprocessing), layout.fixed_size)
    samples = Samples("images", sizes, batched, {}, frames=frames)
    return _with_other_inputs(samples, inputs, preprocessing, rng or np.random.default_rng(_SEED))


def _with_other_inputs(
    samples: Samples, inputs: Mapping[str, TensorSpec], preprocessing: Preprocessing, rng: np.random.Generator
) -> Samples:
    """Add the images' sizes, and noise for any input that the images do not decide."""
    batched, shared, sizes, count = dict(samples.batched), {}, samples.sizes, len(samples)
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
                np.ones(shape, spec.dtype) if takes_ones(spec, roles[name]) else _noise(rng, shape, spec.dtype)
            )
    return replace(samples, batched=batched, shared=shared)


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
