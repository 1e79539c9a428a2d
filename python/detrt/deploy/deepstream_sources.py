"""Reading the sources that a user names into what deepstream-app can open. No message here repeats a URL."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import unquote_to_bytes, urlsplit

from detrt.deploy.deepstream_keys import is_one_line
from detrt.detection.video import names
from detrt.errors import InputError

_SCHEMES = [scheme for scheme in names.SCHEMES if scheme != "tcp"]
"""GStreamer has no element that opens a tcp URL."""
_FILE_URL = re.compile(r"file://(?:localhost)?(/.*)", re.IGNORECASE | re.DOTALL)
_RECORDING = re.compile(r"\.(avi|m4v|mkv|mov|mp4|webm)\Z", re.IGNORECASE)
"""A web server gives these as finished files. It may give the other formats as a camera makes them."""
_DEVICE = re.compile(r"/dev/video([0-9]{1,4})")


@dataclass(frozen=True)
class Source:
    kind: Literal["camera", "rtsp", "uri"]
    address: str = field(repr=False)
    """This is a URI, or a camera's number."""
    is_live: bool


SAMPLE = Source("uri", "file:///opt/nvidia/deepstream/deepstream/samples/streams/sample_1080p_h264.mp4", is_live=False)
"""DeepStream installs this video."""


def read_sources(addresses: Sequence[str]) -> list[Source]:
    sources: list[Source] = []
    for number, address in enumerate(addresses, 1):
        try:
            source = _read_source(address)
            if source.kind == "camera" and source in sources:
                raise InputError("that camera is named twice, and can be opened only once")
        except InputError as error:
            raise InputError(f"--source number {number} cannot be used: {error}") from None
        sources.append(source)
    return sources


def _read_source(address: str) -> Source:
    if not address or "\0" in address:
        raise InputError("it is empty" if not address else "it has a null character")
    video = names.as_video(address)
    if video and video.kind == "camera":
        return _camera(video.address)
    if video and video.kind == "stream" and re.match(r"\S+?://", address):
        return _file_url(address) if address.lower().startswith("file:") else _stream(address)
    if not os.path.isfile(address):  # noqa: PTH113 (Path raises on long names)
        # A mistyped URL ends up here, with its password.
        name = "it" if re.search("[:@=]", address) else repr(address)
        raise InputError(f"{name} is no file, camera or URL. Write a file of another machine as file:///PATH")
    return _file(Path(address).absolute())


def _camera(device: str) -> Source:
    """deepstream-app takes only a device's number, so a link such as /dev/v4l/by-id/NAME is followed now."""
    if not (found := _DEVICE.fullmatch(device) or _DEVICE.fullmatch(os.path.realpath(device))):
        raise InputError(f"{device!r} does not lead to a camera: name it as /dev/videoN")
    return Source("camera", str(int(found[1])), is_live=True)


def _file_url(address: str) -> Source:
    """The file need not exist, since the folder may be for another machine."""
    found = _FILE_URL.fullmatch(address)
    if not found or b"\0" in (path := unquote_to_bytes(os.fsencode(found[1]))):
        raise InputError("a file's URL is file:// and then an absolute path, as in file:///videos/street.mp4")
    return _file(Path(os.fsdecode(path)))


def _file(path: Path) -> Source:
    """The URI is percent-encoded, so a name of any bytes reaches GStreamer whole."""
    return Source("uri", path.as_uri(), is_live=False)


def _stream(address: str) -> Source:
    scheme, _, rest = address.partition("://")
    if (scheme := scheme.lower()) not in _SCHEMES:
        raise InputError(f"a URL starts with one of file, {', '.join(_SCHEMES)}")
    if not is_one_line(rest) or re.search(r"\s", rest):
        raise InputError("its URL has a space, a control character or bytes that are not UTF-8: write a space as %20")
    try:
        parts = urlsplit(address)
        has_host = bool(parts.port or parts.hostname) and parts.netloc.count("@") <= 1
    except ValueError:
        has_host = False
    if not has_host:
        raise InputError("its URL has no valid host and port. In a password, write @ / ? # as %40 %2F %3F %23")
    is_recording = scheme.startswith("http") and bool(_RECORDING.search(parts.path))
    return Source("rtsp" if scheme.startswith("rtsp") else "uri", f"{scheme}://{rest}", is_live=not is_recording)
