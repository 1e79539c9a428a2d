"""Giving each frame a time that starts at zero and never runs backwards."""

import time
from typing import Literal

import av

Timestamps = Literal["presentation", "decoding", "arrival"]
"""These are the frame's own two timestamps, and the moment at which it was read."""


class Clock:
    def __init__(self, timestamps: Timestamps, frame_rate: float) -> None:
        self._timestamps, self._interval = timestamps, 1 / frame_rate
        self._last: float | None = None
        self._offset: float | None = None

    def time_of(self, frame: av.VideoFrame) -> float:
        """A frame without a timestamp follows the last one at the usual interval. So does one after a step back."""
        stamp, following = self._stamp(frame), 0.0 if self._last is None else self._last + self._interval
        if stamp is not None and (self._offset is None or stamp + self._offset < (self._last or 0)):
            self._offset = following - stamp
        self._last = following if stamp is None or self._offset is None else stamp + self._offset
        return self._last

    def _stamp(self, frame: av.VideoFrame) -> float | None:
        if self._timestamps == "arrival":
            return time.monotonic()
        ticks = frame.pts if self._timestamps == "presentation" else frame.dts
        return None if ticks is None or not frame.time_base else float(ticks * frame.time_base)
