"""Decoding a video's frames, and finding out why they ended."""

import errno
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import av
from av.container import InputContainer

from detrt.conventions import ChannelOrder
from detrt.detection.images import MAX_PIXELS
from detrt.detection.picture import Picture
from detrt.detection.video.clock import Clock, Timestamps
from detrt.detection.video.names import SCHEMES
from detrt.detection.video.upright import Converter
from detrt.errors import InputError
from detrt.system.machine import version_numbers

if TYPE_CHECKING:
    from detrt.detection.video.names import Video

TIMEOUT = 10.0
"""A camera or a stream that sends nothing for this many seconds has ended."""
_STREAM_OPTIONS = {"rtsp_flags": "prefer_tcp", "analyzeduration": "500000", "fpsprobesize": "0", "tls_verify": "1"}
"""Over UDP, RTSP loses packets. FFmpeg would also study five seconds of a stream before it gave the first frame."""
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if version_numbers(av.__version__) < (19,) else {}
"""Python 3.10 has only an older PyAV, which must be told to accept titles that are not UTF-8."""
_SLACK = 0.05
"""A file's tracks may end this many seconds, and one frame, before its stated duration."""
_TRANSPORT_PACKET_SIZES = (188, 192, 204)


def read_frames(video: "Video", channels: ChannelOrder) -> Iterator[Picture]:
    count = 0
    try:
        with open_video(video) as container:
            # A recording on a web server states its length, in bytes or in seconds.
            is_live = not video.is_file and container.duration is None and not _byte_count(container)
            convert, clock = Converter(channels), Clock(_timestamps(container, is_live=is_live), frame_rate(container))
            for frame in _decode(container, is_live=is_live):
                yield Picture(video.name, convert(frame), count, clock.time_of(frame), is_live=is_live)
                count += 1
        if count and not is_live:
            return
        cause = "its sender closed it" if count else "it holds no frames"
    except av.error.ExitError:
        cause = f"nothing arrived for {TIMEOUT:g} seconds"
    except av.FFmpegError as error:  # Its whole message would hold the address, with any password.
        cause = error.strerror or type(error).__name__
    except InputError as error:
        cause = str(error)
    state = f"the {_noun(video)} gave {count} {'frame' if count == 1 else 'frames'}, and" if count else None
    yield Picture(video.name, None, error=f"{video.name}: {state or f'not a readable {_noun(video)}:'} {cause}")


def _timestamps(container: InputContainer, *, is_live: bool) -> Timestamps:
    """FFmpeg makes up the times of a stream that has none, such as MJPEG over HTTP. AVI has only decoding times."""
    if is_live and container.format.flags & av.format.Flags.no_timestamps.value:
        return "arrival"
    return "decoding" if container.format.name == "avi" else "presentation"


def _noun(video: "Video") -> str:
    return "video" if video.is_file else video.kind


def open_video(video: "Video") -> InputContainer:
    if video.is_file:  # The prefix keeps a colon in the name from choosing another protocol.
        return av.open(f"file:{video.address}", "r", options={"protocol_whitelist": "file"}, **_ANY_TAGS)
    if video.kind == "camera":
        return av.open(video.address, format="v4l2", timeout=TIMEOUT)
    scheme, _, rest = video.address.partition(":")
    if scheme.lower() not in SCHEMES:
        raise InputError(f"a URL starts with one of {', '.join(SCHEMES)}")
    return av.open(f"{scheme.lower()}:{rest}", "r", options=_STREAM_OPTIONS, timeout=TIMEOUT, **_ANY_TAGS)


def _video_stream(container: InputContainer) -> av.VideoStream:
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.disposition & av.stream.Disposition.attached_pic:
        raise InputError("it has no video track")
    if stream.codec_context is None:
        raise InputError("FFmpeg has no decoder for it")
    return stream


def frame_rate(container: InputContainer) -> float:
    """A bare stream states none, and FFmpeg then takes 25."""
    stream = _video_stream(container)
    return float(stream.guessed_rate or stream.average_rate or 25)


def count_frames(video: "Video") -> int | None:
    """Return about how many frames a file has, if it says."""
    try:
        with open_video(video) as container:
            seconds = (container.duration or 0) / av.time_base
            return _video_stream(container).frames or round(seconds * frame_rate(container)) or None
    except (av.FFmpegError, InputError):  # Reading its frames will name the cause.
        return None


def _decode(container: InputContainer, *, is_live: bool) -> Iterator[av.VideoFrame]:
    """Yield every frame that can be decoded. If a file is damaged or cut short, raise `InputError` afterwards."""
    stream = _video_stream(container)
    stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
    # Decoding several frames at once is faster, but holds each back until later ones have arrived.
    stream.codec_context.thread_type = "SLICE" if is_live else "AUTO"
    end, is_damaged, failure = 0.0, False, None

    def frames_of(packet: Any) -> Iterator[av.VideoFrame]:
        nonlocal is_damaged
        try:
            for frame in stream.codec_context.decode(packet):
                is_damaged |= frame.is_corrupt
                frame.time_base = stream.time_base
                yield frame
        except av.InvalidDataError:
            is_damaged = True

    try:
        for packet in container.demux():
            if packet.pts is not None and packet.time_base:  # The sound may go on after the last frame.
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is stream and packet.size:
                is_damaged |= packet.is_corrupt
                yield from frames_of(packet)
    except av.FFmpegError as error:
        failure = error
    yield from frames_of(None)  # The decoder gives up the frames that it still holds.
    stated = (container.duration or 0) / av.time_base
    if end and end < stated - _SLACK - 1 / frame_rate(container):
        raise InputError(f"it is cut short, at {end:.2f} of its {stated:.2f} seconds")
    # FFmpeg reports the end of an HTTP response that states no length as an error of input.
    if failure and not (failure.errno == errno.EIO and not _byte_count(container)):
        raise failure
    # A stream that is joined between two key frames always starts with data that cannot be decoded.
    if not is_live and (is_damaged or _ends_inside_a_packet(container)):
        raise InputError("part of it is damaged or cut off")


def _ends_inside_a_packet(container: InputContainer) -> bool:
    """A transport stream states no length, but all its packets have one size."""
    remainders = (_byte_count(container) % size for size in _TRANSPORT_PACKET_SIZES)
    return container.format.name == "mpegts" and all(remainders)


def _byte_count(container: InputContainer) -> int:
    """Return 0 where it is not known, for which older PyAV gives a negative number."""
    return max(container.size or 0, 0)
