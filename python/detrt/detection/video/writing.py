"""Writing frames as an H.264 video."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from PIL import Image

_TICK = Fraction(1, 90_000)
_BT709 = 1
"""This is the number of those colours in H.264's headers."""


class VideoWriter:
    """Each frame is shown at its own time, so a video with dropped frames plays at the right pace."""

    def __init__(self, path: Path, size: tuple[int, int]) -> None:
        """All frames get this width and height, rounded up to the even numbers that players need."""
        self._container = av.open(f"file:{path}", "w", "mp4")
        self._stream = self._container.add_stream("libx264", options={"preset": "veryfast", "crf": "20"})
        self._reformatter, self._last_tick = VideoReformatter(), -1
        context = self._stream.codec_context
        context.width, context.height = (side + side % 2 for side in size)
        context.pix_fmt, context.colorspace, context.color_range = "yuv420p", _BT709, ColorRange.MPEG
        context.time_base = self._stream.time_base = _TICK
        context.thread_type = "AUTO"

    def write(self, image: Image.Image, seconds: float) -> None:
        frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.asarray(image), "rgb24"),
            self._stream.codec_context.width,
            self._stream.codec_context.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        self._last_tick = max(round(seconds / _TICK), self._last_tick + 1)  # Two frames may not share a tick.
        frame.pts, frame.time_base = self._last_tick, _TICK
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode(None))
