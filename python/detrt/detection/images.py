"""From image files, Pillow images and arrays to a model's input."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from detrt.conventions import Preprocessing
from detrt.errors import InputError, OutOfMemoryError, first_line
from detrt.shapes import format_shape

Source = str | os.PathLike[str] | Image.Image | NDArray[Any]

MAX_PIXELS = 150_000_000
_NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
"""Formats that Pillow only recognizes, or hands to another program."""
_CAMERA_SUFFIXES = {".avif", ".heic", ".heif", ".jxl"}
"""Listed even where Pillow cannot read them, so that they are named and not passed over."""
_SIDEWAYS = (5, 6, 7, 8)
_LOADING = threading.Lock()


@cache
def _suffixes() -> dict[str, str]:
    return {s: kind for s, kind in Image.registered_extensions().items() if kind in Image.OPEN.keys() - _NOT_PICTURES}


def find_images(path: Path) -> list[Path]:
    """The images in a folder, by name, or the one file given."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path}: no such folder")
    suffixes = _suffixes().keys() | _CAMERA_SUFFIXES
    named = (p for p in path.iterdir() if p.suffix.lower() in suffixes and not p.name.startswith("."))
    found = sorted(p for p in named if not p.is_dir())
    if not found:
        raise InputError(f"{path}: the folder holds no images")
    return found


@contextmanager
def _named(name: object) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise OutOfMemoryError(f"reading {name}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: it has more than the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name}: not a readable image (it is empty, or of no format that Pillow reads)") from error
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{name}: not a readable image ({cause})") from error


def _open(path: str | os.PathLike[str]) -> Image.Image:
    return Image.open(path, formats=list(dict.fromkeys(["JPEG", "PNG", *_suffixes().values()])))


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if not width * height:
        raise ValueError("it has no pixels")


def upright_size(path: Path) -> tuple[int, int]:
    """The width and height that `read_image` will give."""
    with _named(path), _open(path) as stored:
        _check_size(*stored.size)
        # A TIFF's size is upright already, and PNG's own method would decode the pixels.
        sideways = stored.format != "TIFF" and Image.Image.getexif(stored).get(ExifTags.Base.Orientation) in _SIDEWAYS
        return (stored.height, stored.width) if sideways else stored.size


def read_image(source: Source, name: object = None) -> Image.Image:
    """An upright 8-bit RGB image. An error starts with the `name`, or else the path."""
    with _named(name or source):
        if isinstance(source, np.ndarray):
            return _rgb(_from_array(source))
        if isinstance(source, Image.Image):
            _check_size(*source.size)
            with _LOADING:  # One image that is not loaded yet may be given twice.
                source.load()
            upright = source.getexif().get(ExifTags.Base.Orientation, 1) == 1
            return _rgb(source if upright else ImageOps.exif_transpose(source))
        with _open(source) as stored:
            _check_size(*stored.size)
            ImageOps.exif_transpose(stored, in_place=True)
            return _rgb(stored)


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise ValueError(f"its shape is {format_shape(array.shape)}, not height x width x 1, 3 or 4 channels")
    _check_size(*array.shape[:2])
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    if array.dtype.kind == "u" and array.itemsize == 2:
        return Image.fromarray((array >> 8).astype(np.uint8))
    if array.dtype.kind in "fb" and array.min() >= 0 and array.max() <= 1:
        return Image.fromarray(np.rint(array * 255.0).astype(np.uint8))
    raise ValueError(f"its {array.dtype} pixels are not uint8, uint16, or floats from 0 to 1")


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow clips deep grey where it should scale.
        deep = np.asarray(image)
        is_16_bits = image.mode == "I" and deep.min() >= 0 and deep.max() < 2**16
        image = _from_array(deep.astype(np.uint16) if is_16_bits else deep)
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        srgb = ImageCms.createProfile("sRGB")
        with suppress(ImageCms.PyCMSError):  # Converters often leave the RGB original's profile in the file.
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    elif image.has_transparency_data:  # The colour under a clear pixel depends on the program that saved it.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def fitted_size(image: tuple[int, int], size: tuple[int, int], preprocessing: Preprocessing) -> tuple[int, int]:
    """The width and height that an `image` of this width and height takes in an input of height and width `size`."""
    height, width = size
    if preprocessing.resize == "stretch":
        return width, height
    scale = min(width / image[0], height / image[1])
    return max(1, int(image[0] * scale)), max(1, int(image[1] * scale))


def preprocess_into(planes: NDArray[Any], image: Image.Image, preprocessing: Preprocessing) -> None:
    """Write an RGB image into `[1 or 3, height, width]`. Integer planes are for a model that scales them itself."""
    width, height = fitted_size(image.size, (planes.shape[1], planes.shape[2]), preprocessing)
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling[preprocessing.resample.upper()])
    planes[:, height:] = planes[:, :, width:] = 0
    image = image.convert("L") if len(planes) == 1 else image
    for plane, band, mean, std in zip(
        planes[:, :height, :width], image.mode, preprocessing.mean, preprocessing.std, strict=False
    ):
        pixels = np.frombuffer(image.tobytes("raw", band), np.uint8).reshape(height, width)
        if planes.dtype.kind != "f":
            plane[...] = pixels
        elif (mean, std) == (0, 1):
            np.multiply(pixels, np.float32(preprocessing.scale), out=plane)
        else:
            np.divide(pixels * np.float32(preprocessing.scale) - np.float32(mean), np.float32(std), out=plane)
        del pixels  # Holding two bands makes malloc give pages back and fault them in again, at thrice the time.


def preprocess(image: Image.Image, size: tuple[int, int], preprocessing: Preprocessing) -> NDArray[np.float32]:
    """An RGB image as `[3, height, width]`."""
    planes = np.empty((3, *size), np.float32)
    preprocess_into(planes, image, preprocessing)
    return planes
