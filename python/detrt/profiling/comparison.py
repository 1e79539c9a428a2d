"""What a comparison holds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from detrt.conventions import Frames
from detrt.errors import CrashError, DetrtError, MachineError, ParityError
from detrt.graph.report import Quantization
from detrt.options import Numerics
from detrt.parity.results import Check
from detrt.profiling.frame_rate import FrameRate, host_limit_warnings
from detrt.profiling.statistics import Timing, warnings_about

STOCK, NVIDIA, PORTABLE, PLUGIN = "stock export", "NVIDIA's plugin", "detrt portable", "detrt plugin"
INT8 = "detrt INT8"


@dataclass(frozen=True)
class Contender:
    name: str
    cannot_run: str | None = None
    check: Check | None = None
    timing: Timing | None = None
    speed_up: float | None = None
    """This is the stock export's median GPU time over this one's."""
    crashed: bool = False
    """Whether it cannot run because TensorRT or CUDA failed, and not for lack of something."""
    frame_rate: FrameRate | None = None
    no_frame_rate: str | None = None
    """This says why one that runs has no `frame_rate`."""


@dataclass(frozen=True)
class CompareResult:
    frames_per_second: dict[str, float] = field(default_factory=dict, kw_only=True)
    """This is the throughput from host frame to boxes, by the name of each contender that has one."""
    frames: Frames = field(kw_only=True)
    model: str
    runtime: str
    precision: Numerics
    batch: int
    contenders: list[Contender]
    warnings: list[str]
    quantization: Quantization | None = None
    """This describes the INT8 contender, if there is one."""

    def exit_status(self) -> int:
        """Return 0 if one of detrt's own paths ran, and none of them crashed or failed its check."""
        ours = [contender for contender in self.contenders if contender.name in (PORTABLE, PLUGIN, INT8)]
        if any(contender.check and not contender.check.passed for contender in ours):
            return ParityError.exit_status
        if any(contender.crashed for contender in ours):
            return CrashError.exit_status
        return 0 if any(contender.timing for contender in ours) else MachineError.exit_status


def side_by_side(
    failures: Mapping[str, DetrtError],
    checks: Mapping[str, Check],
    timings: Mapping[str, Timing],
    frame_rates: Mapping[str, FrameRate | str],
) -> list[Contender]:
    """In `frame_rates`, a string says why there is none."""

    def speed_up(name: str) -> float | None:
        return timings[STOCK].gpu.median / timings[name].gpu.median if {STOCK, name} <= timings.keys() else None

    def contender(name: str) -> Contender:
        failure, rate = failures.get(name), frame_rates.get(name)
        return Contender(
            name,
            cannot_run=None if failure is None else str(failure),
            check=checks.get(name),
            timing=timings.get(name),
            speed_up=speed_up(name),
            crashed=isinstance(failure, CrashError),
            frame_rate=rate if isinstance(rate, FrameRate) else None,
            no_frame_rate=rate if isinstance(rate, str) else None,
        )

    quantized = [INT8] if INT8 in failures or INT8 in checks else []
    return [contender(name) for name in (STOCK, NVIDIA, PORTABLE, PLUGIN, *quantized)]


def contender_warnings(contenders: Sequence[Contender], frames: Frames, own: Frames | None) -> Iterator[str]:
    """They were timed on `frames`, and the model takes its `own`, if it has any."""
    measured = {path.name: (path.frame_rate, path.timing) for path in contenders if path.frame_rate and path.timing}
    yield from host_limit_warnings(measured, frames, own)
    yield from warnings_about({path.name: path.timing for path in contenders if path.timing})
