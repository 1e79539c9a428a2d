"""Going back and forth between a batch of pixels and a model's scaled input."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from detrt.conventions import Preprocessing
from detrt.detection.resizing import mean_and_std
from detrt.tensors import image_layout

_PIXEL_ERROR = 0.2


def unscaled(images: NDArray[Any], preprocessing: Preprocessing) -> NDArray[np.float32]:
    """Undo the scaling of a batch of images. The result is not rounded."""
    mean, std = _mean_and_std(images, preprocessing)
    return (images * std + mean) / np.float32(preprocessing.scale)


def to_pixels(images: NDArray[Any], preprocessing: Preprocessing) -> NDArray[np.uint8] | None:
    """Return a batch of images as they were before they were scaled, or None if they are not scaled pixels."""
    pixels = np.empty(images.shape, np.uint8)
    for number, image in enumerate(images):
        exact = unscaled(image[None], preprocessing)[0]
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


def rescaled(images: NDArray[Any], old: Preprocessing, new: Preprocessing) -> NDArray[Any]:
    """Return a batch of images as the `new` pre-processing would have scaled them."""
    return from_pixels(unscaled(images, old), new).astype(images.dtype)


def _mean_and_std(images: NDArray[Any], preprocessing: Preprocessing) -> NDArray[np.float32]:
    """Return the two, each in a shape that broadcasts over one image of the batch."""
    layout = image_layout(images.shape)
    assert layout is not None
    return mean_and_std(preprocessing, layout.channels).reshape(layout.shape(2, (1, 1)))
