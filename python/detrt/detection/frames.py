"""Filling the input of a graph that takes a camera's frames and resizes them itself."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detrt.conventions import Frames, InGraph, Preprocessing
from detrt.detection.channel_order import copy_frame
from detrt.detection.feeding import Placement
from detrt.detection.filters import Taps, filter_matrix, strongest_taps
from detrt.detection.quick_resize import quick_resize
from detrt.detection.resizing import apply_taps, fitted_size, pixels_of
from detrt.device_array import DeviceArray

_SHARPENING_TAPS = 7
_DAMPING = 1e-3
"""This keeps the sharpening mild where the graph's filter wipes out a detail altogether."""


def enlarge(pixels: NDArray[np.uint8], size: tuple[int, int]) -> NDArray[np.uint8]:
    """Stretch `[..., height, width, channels]` to this height and width, by repeating pixels or leaving some out."""
    *others, height, width, channels = pixels.shape
    columns = channels * _nearest(width, size[1])[:, None] + np.arange(channels)
    wide = pixels.reshape(*others, height, -1).take(columns.ravel(), -1)
    return wide.take(_nearest(height, size[0]), -2).reshape(*others, *size, channels)


def _nearest(source: int, target: int) -> NDArray[np.intp]:
    return (2 * np.arange(target) + 1) * source // (2 * target)


class FrameFeeder:
    """A frame of the graph's size is only copied.

    A picture of any other size is resized as the model wants it, and is then enlarged into a frame from which the
    graph's resize gives nearly those pixels back. Resizing it twice in the usual way would blur it, and cost AP.
    """

    def __init__(self, name: str, in_graph: InGraph, frames: Frames) -> None:
        """The `name` is that of the graph's only input."""
        self._name, self._own, self._frames = name, in_graph.preprocessing, frames
        self._covered = fitted_size(frames.size[::-1], in_graph.size, self._own)[::-1]
        """The graph resizes a frame to this height and width, and pads it to the model's."""
        self._canvas_factors = np.divide(in_graph.size, self._covered)[::-1]
        self.placement = self._placement(frames.size[::-1], frames.size[::-1])
        """This is the placement of a frame of the graph's size."""

    def clear(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        arrays[self._name].fill(0)

    def takes_as_it_is(self, frame: NDArray[Any] | DeviceArray) -> bool:
        return frame.shape == (*self._frames.size, 3) and frame.dtype == "uint8"

    def in_graph_order(self, frame: DeviceArray) -> DeviceArray:
        return frame.with_last_axis_reversed() if self._frames.channels == "bgr" else frame

    def copy(self, arrays: Mapping[str, NDArray[Any]], row: int, frame: NDArray[np.uint8]) -> Placement:
        """Copy an RGB frame that the graph takes as it is."""
        copy_frame(arrays[self._name][row], frame[..., ::-1] if self._frames.channels == "bgr" else frame)
        return self.placement

    def fill(self, arrays: Mapping[str, NDArray[Any]], row: int, image: Image.Image) -> Placement:
        target, order = arrays[self._name][row], self._frames.channels.upper()
        if image.size == self._frames.size[::-1]:
            target[...] = pixels_of(image, order)
            return self.placement
        # A frame may have fewer rows or columns than the model's input. The picture then gets no more than that.
        height, width = map(min, self._covered, self._frames.size)
        shares = np.divide(fitted_size(image.size, self._covered, self._own), self._covered[::-1])
        size = np.rint(shares * (width, height)).clip(min=1).astype(int).tolist()
        picture = Image.new("RGB", (width, height))
        picture.paste(quick_resize(image, (size[0], size[1]), self._own))
        target[...] = enlarge(apply_taps(pixels_of(picture, order), *self._sharpening), self._frames.size)
        return self._placement((image.width * width / size[0], image.height * height / size[1]), image.size)

    def _placement(self, extent: tuple[float, float], image_size: tuple[int, int]) -> Placement:
        return Placement(extent, tuple(self._canvas_factors * extent), image_size)

    @cached_property
    def _sharpening(self) -> list[Taps]:
        return [_undoing_taps(*lengths, self._own) for lengths in zip(self._frames.size, self._covered, strict=True)]


def _undoing_taps(frame: int, model: int, preprocessing: Preprocessing) -> Taps:
    """Return the filter that undoes, along one axis, the blur of `enlarge` followed by the graph's resize."""
    if frame <= model:
        return Taps(np.arange(frame)[None], np.ones((1, frame), np.float32))
    blur = np.zeros((model, model))
    np.add.at(blur.T, _nearest(model, frame), filter_matrix(frame, model, preprocessing).T)
    damping = _DAMPING * np.eye(model)
    return strongest_taps(np.linalg.solve(blur.T @ blur + damping, blur.T + damping), _SHARPENING_TAPS)
