"""Reducing pixels of more than 8 bits. A 16-bit file does not say how many of its bits the camera used."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ImageFile

from detrt.errors import InputError

_MOST_CAMERA_BITS = 14
"""Cameras write 10, 12 or 14 bits into 16. An image with no brighter pixel may be theirs, or a dark one of 16."""
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
"""This matches Pillow's names for samples of two bytes, whose last letter is the byte order."""


def to_eight_bits(pixels: NDArray[Any], bits: int | None) -> NDArray[np.uint8]:
    """Keep the highest 8 of the `bits` that are in use. An alpha channel is left out of the count."""
    brightest = int((pixels[..., :3] if pixels.ndim == 3 else pixels).max())
    used = brightest.bit_length()
    if bits is None and 0 < used <= _MOST_CAMERA_BITS:
        raise InputError(
            f"it has more than 8 bits, but its brightest pixel is {brightest}, so it may be dark or may use only "
            f"{max(8, used + used % 2)} of them: say how many with --bits"
        )
    if used > (bits := bits or 16):
        raise InputError(f"its brightest pixel is {brightest}, which does not fit in --bits {bits}")
    return (pixels >> (bits - 8)).clip(max=255).astype(np.uint8)


def deep_colours(open_file: Callable[[], ImageFile.ImageFile]) -> NDArray[np.uint16]:
    """Read a colour file of 16 bits.

    Pillow keeps only each sample's high byte. Told that the bytes are in the other order, it gives the low one.
    """

    def swapped(argument: Any) -> Any:
        found = _DEEP_COLOUR.fullmatch(argument) if isinstance(argument, str) else None
        return found[1] + ("L" if found[2] == "B" else "B") if found else argument

    with open_file() as high, open_file() as low:
        low.tile = [
            tile._replace(args=tuple(map(swapped, tile.args)) if isinstance(tile.args, tuple) else swapped(tile.args))
            for tile in low.tile
        ]
        return np.asarray(high, np.uint16) << 8 | np.asarray(low, np.uint16)


def has_deep_colours(stored: ImageFile.ImageFile) -> bool:
    """Call this before the pixels are loaded."""
    return any(_DEEP_COLOUR.search(str(tile.args)) for tile in stored.tile)
