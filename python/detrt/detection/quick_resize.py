"""Shrinking large images with SIMD instructions, which takes a fifth of Pillow's time.

The filters and the order of the axes are Pillow's, but the weights have fewer bits. So a value that lies halfway
between two grey levels may be rounded the other way, which happens to up to about three in a thousand.
"""

import platform

from PIL import Image

from detrt.conventions import Preprocessing
from detrt.detection.resizing import resize

_LEAST_PIXELS = 900_000
"""This takes in 720p. Smaller images keep Pillow's very pixels, since they have little time to save."""
_FILTERS = {"bilinear": "bilinear", "bicubic": "catmull_rom", "lanczos": "lanczos3"}
_HAS_BUILD = platform.machine() == "x86_64"
"""The library has no wheels for Arm, and is not installed there."""


def quick_resize(image: Image.Image, size: tuple[int, int], preprocessing: Preprocessing) -> Image.Image:
    """Resize an RGB image to this width and height, as `resize` does."""
    is_large = image.width * image.height >= _LEAST_PIXELS
    if not (_HAS_BUILD and is_large and preprocessing.antialias and preprocessing.resample in _FILTERS):
        return resize(image, size, preprocessing)
    from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions, Resizer

    options = ResizeOptions(ResizeAlg.convolution(FilterType[_FILTERS[preprocessing.resample]]))
    for step in ((size[0], image.height), size):
        if step != image.size:
            resized = Image.new("RGB", step)
            Resizer().resize_pil(image, resized, options)
            image = resized
    return image
