"""Telling video files, cameras and streams from images, by their names."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Literal

from detrt.conventions import ChannelOrder
from detrt.detection.picture import Picture
from detrt.requirements import require_packages
from detrt.urls import SCHEME, public_part

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "udp", "tcp", "http", "https")
_SUFFIX = re.compile(
    r"\.(h?26[45]|3gp|asf|avi|dav|flv|hevc|ivf|m2ts|m4v|mjpe?g|mkv|mov|mp4|mpe?g|m?ts|mxf|nut|ogv|vob|webm|wmv|y4m)\Z",
    re.IGNORECASE,
)
_URL = re.compile(rf"(?P<scheme>{SCHEME})(?:://|:/(?=[^/]*:[^/]*@))(?P<rest>.*)", re.DOTALL)
"""This also matches a URL with a password that lacks a slash, which must not be shown as a file's name."""
_CAMERA = re.compile(r"/dev/(video[0-9]+|v4l/.+)")


@dataclass(frozen=True)
class Video:
    kind: Literal["file", "camera", "stream"]
    address: str = field(repr=False)
    name: str
    """This is what results and messages call it. A URL's user, password and query are left out."""

    @property
    def is_file(self) -> bool:
        return self.kind == "file"

    def frames(self, channels: ChannelOrder = "rgb") -> Iterator[Picture]:
        """Yield upright frames that lie in memory in this order, and then the reason if they ended early."""
        return _reading().read_frames(self, channels)

    def count_frames(self) -> int | None:
        """Return about how many frames it has, if it is a file that says."""
        reading = _reading()
        return reading.count_frames(self) if self.is_file else None


def _reading() -> ModuleType:
    require_packages("reading video", {"av": "av"})
    from detrt.detection.video import reading

    return reading


def as_video(source: object) -> Video | None:
    """A number is a camera's, unless a file has that name."""
    if not isinstance(source, str | os.PathLike):
        return None
    address = os.fspath(source)
    if url := _URL.fullmatch(address.strip()):
        return Video("stream", address.strip(), f"{url['scheme']}://{public_part(url['rest'])}")
    if address.isdecimal() and not os.path.lexists(address):
        address = f"/dev/video{int(address)}"
    if _CAMERA.fullmatch(address):
        return Video("camera", address, address)
    return Video("file", address, address) if _SUFFIX.search(address) else None
