"""From image files to a model's input."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from detrt.description import Preprocessing
from detrt.errors import InputError, first_line


def find_images(path: Path) -> list[Path]:
    """The images in a folder, by name, or the one file given."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path}: no such folder")
    suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    found = sorted(p for p in path.iterdir() if p.suffix.lower() in suffixes and not p.name.startswith("."))
    if not found:
        raise InputError(f"{path}: the folder holds no images")
    return found


def read_image(path: Path) -> Image.Image:
    """An upright 8-bit RGB image."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):  # Pillow clips 16-bit grey where it should scale.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return image.convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: not a readable image ({first_line(error)})") from error


def preprocess(image: Image.Image, size: tuple[int, int], how: Preprocessing) -> NDArray[np.float32]:
    """An RGB image as `[3, height, width]`."""
    height, width = size
    resample = Image.Resampling[how.resample.upper()]
    if how.resize == "pad":
        image = ImageOps.contain(image, (width, height), resample)
    else:
        image = image.resize((width, height), resample)
    pixels = np.asarray(image, np.float32).transpose(2, 0, 1) * np.float32(how.scale)
    mean, std = np.array([how.mean, how.std], np.float32)[..., None, None]
    result = np.zeros((3, height, width), np.float32)
    result[:, : image.height, : image.width] = (pixels - mean) / std
    return result
