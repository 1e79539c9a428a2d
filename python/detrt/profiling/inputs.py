"""What an engine is timed on. Where the attention samples, and so its speed, depends on the pictures."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detrt.conventions import Conventions, Frames
from detrt.detection.counting import spread
from detrt.detection.images import find_images, read_image
from detrt.detection.resizing import pixels_of
from detrt.detection.scenes import draw_scene
from detrt.options import CheckOptions
from detrt.parity.sampling import DEFAULT_COUNT, make_samples
from detrt.shapes import BatchRange
from detrt.tensors import Arrays, TensorSpec, batch_input

Frame = NDArray[np.uint8]

_USUAL_FRAMES = Frames((1080, 1920))
_FRAME_COUNT = 8
"""This many full-HD frames take 50 MB, so that they do not all stay in the CPU's cache as one frame would."""


@dataclass(frozen=True)
class Footage:
    """Frames in ordinary host memory, with the conventions by which a model reads them."""

    frames: Frames
    arrays: list[Frame]
    conventions: Conventions


def sweep(batch: BatchRange) -> list[int]:
    """The range's ends and optimum, and the powers of two between."""
    powers = (2**exponent for exponent in range(batch.max.bit_length()))
    return sorted({batch.min, batch.opt, batch.max, *(size for size in powers if size > batch.min)})


def make_footage(
    conventions: Conventions, images: Path | None, size: tuple[int, int] | None = None, bgr: bool | None = None
) -> Footage:
    """Stretch the `images`, or generated pictures, into frames. By default those are the model's own, if it has any."""
    default = conventions.frames or _USUAL_FRAMES
    frames = Frames(size or default.size, default.channels if bgr is None else "bgr" if bgr else "rgb")
    if images:
        files = spread(find_images(images), _FRAME_COUNT)
        pictures = (read_image(file, bits=conventions.preprocessing.bits) for file in files)
    else:
        pictures = (draw_scene(np.random.default_rng(seed), textured=True).image for seed in range(_FRAME_COUNT))
    arrays = [pixels_of(picture.resize(frames.size[::-1]), frames.channels.upper()) for picture in pictures]
    return Footage(frames, arrays, conventions)


def sample_inputs(
    arrays: Arrays, inputs: Mapping[str, TensorSpec], conventions: Conventions, images: Path | None
) -> None:
    """Fill an engine's input arrays with pictures."""
    first = arrays[batch_input(inputs)]
    if conventions.frames:
        for row, frame in zip(first, cycle(make_footage(conventions, images).arrays)):
            row[...] = frame
        return
    options = CheckOptions(images=images, samples=min(len(first), DEFAULT_COUNT))
    samples = make_samples(inputs, conventions.preprocessing, options, views=1)
    for name, values in samples.feeds(samples.batches(len(first))[0]).items():
        arrays[name][...] = values
