"""The frames a second from host frame to boxes: the figure, its words, and what holds it back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from detrt.conventions import Frames
from detrt.profiling.statistics import Summary, Timing

TITLE = "From host frame to boxes"
_LEAST_SHARE = 0.8
"""The host is the limit if a stream reaches less than this share of the engine's own throughput."""


@dataclass(frozen=True)
class FrameRate:
    batch: int
    frames_per_second: float
    """This is the throughput of a stream, in which the next frames are prepared while the engine runs."""
    streamed_frames: int
    call: Summary
    """This is the latency of one call with a batch of frames, in which nothing overlaps."""

    def cells(self) -> list[str]:
        return [f"{self.frames_per_second:.1f}", f"{self.call.median:.2f}", f"{self.call.p99:.2f}"]


HEADINGS = ["frames/s", "one call, ms", "p99"]
"""These are the headings of `FrameRate.cells`."""


def host_limit_warnings(
    measured: Mapping[str, tuple[FrameRate, Timing]], frames: Frames, own: Frames | None
) -> Iterator[str]:
    """Warn if a stream is much slower than the engine with its copies. The engine was built for its `own` frames."""
    titles = [
        title
        for title, (rate, timing) in measured.items()
        if rate.frames_per_second < _LEAST_SHARE * timing.images_per_second
    ]
    if not titles:
        return
    option = f"--frames {frames.size[0]}x{frames.size[1]}" + (" --bgr" if frames.channels == "bgr" else "")
    if own == frames:
        advice = "it copies each frame and decodes its boxes. Frames in GPU memory are not copied by the CPU"
    elif own:
        advice = f"the engine takes {own}, so the CPU converts these. Build it with {option}"
    else:
        advice = f"the CPU resizes each frame. Build with {option} to do that on the GPU"
    yield f"The host, not the GPU, limits the frames a second: {advice} ({'; '.join(titles)})"
