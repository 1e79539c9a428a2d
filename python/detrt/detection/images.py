"""Finding image files, and reading them, Pillow images and arrays as upright RGB images."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from detrt.detection.channel_order import is_reversed
from detrt.detection.deep_pixels import deep_colours, has_deep_colours, to_eight_bits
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
        inner = min((p for p in path.iterdir() if p.is_dir() and not p.name.startswith(".")), default=None)
        hint = f"subfolders such as {inner} are not searched" if inner else "videos in a folder are not read"
        raise InputError(f"{path}: the folder holds no images ({hint})")
    return found


@contextmanager
def _named(name: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except MemoryError as error:
        raise OutOfMemoryError(f"reading {name}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: it has more than the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name}: not a readable image (it is empty, or of no format that Pillow reads)") from error
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{name}: not a readable image ({cause})") from error


def _open(path: str | os.PathLike[str]) -> ImageFile.ImageFile:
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


def read_image(source: Source, name: object = None, bits: int | None = None) -> Image.Image:
    """An upright 8-bit RGB image. `bits` is for 16-bit ones. An error starts with the `name`, or else the path."""
    with _named(name or source):
        if isinstance(source, np.ndarray):
            return _rgb(_from_array(source, bits), bits)
        if isinstance(source, Image.Image):
            _check_size(*source.size)
            with _LOADING:  # One image that is not loaded yet may be given twice.
                source.load()
            upright = source.getexif().get(ExifTags.Base.Orientation, 1) == 1
            return _rgb(source if upright else ImageOps.exif_transpose(source), bits)
        with _open(source) as stored:
            _check_size(*stored.size)
            image: Image.Image = stored
            if has_deep_colours(stored):
                image = _from_array(deep_colours(partial(_open, source)), bits)
                image.info = stored.info
            ImageOps.exif_transpose(image, in_place=True)
            return _rgb(image, bits)


def _from_array(array: NDArray[Any], bits: int | None) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise ValueError(f"its shape is {format_shape(array.shape)}, not height x width x 1, 3 or 4 channels")
    _check_size(*array.shape[:2])
    if array.dtype == np.uint8 and is_reversed(array):
        return Image.frombytes("RGB", array.shape[1::-1], np.ascontiguousarray(array[..., ::-1]).data, "raw", "BGR")
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    if array.dtype.kind == "u" and array.itemsize == 2:
        return Image.fromarray(to_eight_bits(array, bits))
    if array.dtype.kind in "fb" and array.min() >= 0 and array.max() <= 1:
        return Image.fromarray(np.rint(array * 255.0).astype(np.uint8))
    raise ValueError(f"its {array.dtype} pixels are not uint8, uint16, or floats from 0 to 1")


def _rgb(image: Image.Image, bits: int | None) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow clips deep grey where it should scale.
        deep = np.asarray(image)
        is_16_bits = image.mode == "I" and deep.min() >= 0 and deep.max() < 2**16
        image = _from_array(deep.astype(np.uint16) if is_16_bits else deep, bits)
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        srgb = ImageCms.createProfile("sRGB")
        with suppress(ImageCms.PyCMSError):  # Converters often leave the RGB original's profile in the file.
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    elif image.has_transparency_data:  # The colour under a clear pixel depends on the program that saved it.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
