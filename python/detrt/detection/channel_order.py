"""Frames in BGR order. They travel as views whose last axis runs backwards, so that they read as RGB with no copy."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CHUNK_BYTES = 3 * 2**16
"""This many bytes are swapped at a time, so that they stay in the CPU's cache."""


def bgr_as_rgb(array: NDArray[Any]) -> NDArray[Any]:
    """An alpha channel stays last, and an array that has no colours is returned as it is."""
    if array.ndim < 3 or array.shape[-1] not in (3, 4):
        return array
    return array[..., ::-1] if array.shape[-1] == 3 else array[..., [2, 1, 0, 3]]


def is_reversed(frame: NDArray[Any]) -> bool:
    return frame.ndim == 3 and frame.shape[2] == 3 and frame.strides[2] < 0


def copy_frame(target: NDArray[np.uint8], frame: NDArray[np.uint8]) -> None:
    """Copy a frame `[H, W, 3]` into a contiguous array. NumPy takes twenty times as long over a reversed one."""
    if not is_reversed(frame):
        np.copyto(target, frame)
        return
    source, flat = np.ascontiguousarray(frame[..., ::-1]).reshape(-1), target.reshape(-1)
    for start in range(0, len(flat), _CHUNK_BYTES):
        old, new = source[start : start + _CHUNK_BYTES], flat[start : start + _CHUNK_BYTES]
        # Two bytes trade places when each is XORed with the XOR of both.
        differences = old[:-2] ^ old[2:]
        differences &= _first_of_each_pixel()[: len(differences)]
        np.bitwise_xor(old[:-2], differences, out=new[:-2])
        new[-2:] = old[-2:]
        new[2:] ^= differences


@cache
def _first_of_each_pixel() -> NDArray[np.uint8]:
    return np.tile(np.array([255, 0, 0], np.uint8), _CHUNK_BYTES // 3)
