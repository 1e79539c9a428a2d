"""Turning decoded frames into upright RGB arrays."""

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from detrt.conventions import ChannelOrder

_FILTERS: dict[tuple[int, ...], list[tuple[str, ...]]] = {
    (-1, 0, 0, -1): [("hflip",), ("vflip",)],
    (-1, 0, 0, 1): [("hflip",)],
    (1, 0, 0, -1): [("vflip",)],
    (0, 1, -1, 0): [("transpose", "clock")],
    (0, -1, 1, 0): [("transpose", "cclock")],
    (0, 1, 1, 0): [("transpose", "cclock_flip")],
    (0, -1, -1, 0): [("transpose", "clock_flip")],
}
"""These are FFmpeg's filters for each display matrix that turns or mirrors, by its upper left 2x2 entries."""


class Converter:
    """It serves one video, and keeps FFmpeg's set-up from frame to frame."""

    def __init__(self, channels: ChannelOrder) -> None:
        self._channels, self._reformatter = channels, VideoReformatter()
        self._turning: tuple[object, Graph] | None = None

    def __call__(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        filters = _FILTERS.get(_orientation(frame))
        frame = self._reformatter.reformat(frame, format=f"{self._channels}24")
        if filters:
            graph = self._graph(frame, filters)
            graph.vpush(frame)
            frame = graph.vpull()
        pixels = np.asarray(frame.to_ndarray(), np.uint8)
        return pixels[..., ::-1] if self._channels == "bgr" else pixels

    def _graph(self, frame: av.VideoFrame, filters: list[tuple[str, ...]]) -> Graph:
        key = frame.width, frame.height, filters
        if self._turning is None or self._turning[0] != key:
            graph = Graph()
            source = graph.add_buffer(None, frame.width, frame.height, frame.format, time_base=frame.time_base)
            graph.link_nodes(source, *(graph.add(*step) for step in filters), graph.add("buffersink")).configure()
            self._turning = key, graph
        return self._turning[1]


def _orientation(frame: av.VideoFrame) -> tuple[int, ...]:
    """Return the signs of the display matrix's upper left entries, at the nearest quarter turn."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    if stored is None:
        return 1, 0, 0, 1
    entries = np.frombuffer(bytes(stored), np.int32)[[0, 1, 3, 4]]
    is_sideways = abs(entries[1]) > abs(entries[0])
    return tuple((np.sign(entries) * ([0, 1, 1, 0] if is_sideways else [1, 0, 0, 1])).tolist())
