"""What a profile holds, and its tables, which the terminal and the page share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from detrt.conventions import Frames
from detrt.profiling.frame_rate import HEADINGS, TITLE, FrameRate
from detrt.profiling.layers import Group, Layer
from detrt.profiling.readings import Sensed
from detrt.profiling.statistics import Timing, warnings_about

Rows = list[list[str]]
"""The first row is the heading."""

_MISSING = "missing"
_MIB = 2**20


@dataclass(frozen=True)
class Run:
    batch: int
    cuda_graph: bool
    timing: Timing
    sensed: Sensed

    def title(self) -> str:
        return f"batch {self.batch}, {'CUDA graph' if self.cuda_graph else 'no graph'}"


def beside_runs(rates: Sequence[FrameRate], runs: Sequence[Run]) -> dict[str, tuple[FrameRate, Timing]]:
    """Pair each rate with the engine's own timing as a detector runs it: with a CUDA graph, if it can have one."""
    timings = {run.batch: run.timing for run in sorted(runs, key=lambda run: run.cuda_graph)}
    return {f"batch {rate.batch}": (rate, timings[rate.batch]) for rate in rates}


def run_warnings(runs: Sequence[Run]) -> Iterator[str]:
    yield from warnings_about({run.title(): run.timing for run in runs})
    if throttled := [f"{run.title()}: {', '.join(run.sensed.throttling)}" for run in runs if run.sensed.throttling]:
        yield f"The GPU was throttled ({'; '.join(throttled)})"


@dataclass(frozen=True)
class Memory:
    """All sizes are in bytes."""

    engine_file: int
    activations: int
    buffers: int
    """The inputs and outputs at the largest batch."""
    measured: int
    """How far the GPU's free memory fell. Other processes count too, and on a Jetson the host's do."""


@dataclass(frozen=True)
class Profile:
    frames_per_second: float | None = field(default=None, kw_only=True)
    """This is the throughput from host frame to boxes, at the batch where it is highest."""
    frames: Frames = field(kw_only=True)
    frame_rates: list[FrameRate] = field(default_factory=list, kw_only=True)
    no_frame_rate: str | None = field(default=None, kw_only=True)
    """This says why there are no `frame_rates`."""
    engine: str
    runtime: str
    precision: str
    attention: str
    sensors: str
    power_mode: str | None
    memory: Memory
    runs: list[Run]
    layers_batch: int
    groups: list[Group]
    layers: list[Layer]
    warnings: list[str]

    def headline(self) -> tuple[str, str]:
        """Return the leading figure, and the words that follow it."""
        if not self.frame_rates:
            return "Not timed", f"from host frame to boxes, since {self.no_frame_rate}"
        best = max(self.frame_rates, key=lambda rate: rate.frames_per_second)
        conditions = f"from host frame to boxes, at batch {best.batch}, on {self.frames}"
        return f"{best.frames_per_second:.1f} frames a second", conditions

    def frame_tables(self) -> dict[str, Rows]:
        """Return the table of the `frame_rates` by its title, if there are any."""
        rows = [
            [title, *rate.cells(), f"{timing.images_per_second:.1f}"]
            for title, (rate, timing) in beside_runs(self.frame_rates, self.runs).items()
        ]
        return {TITLE: [["", *HEADINGS, "engine alone, images/s"], *rows]} if rows else {}

    def facts(self) -> dict[str, str]:
        memory = self.memory
        rails = next((f", power of {run.sensed.rails}" for run in self.runs if run.sensed.rails), "")
        return {
            "Engine": f"{self.engine}: {self.precision.upper()}, {self.attention} attention",
            "Runtime": self.runtime,
            "Sensors": self.sensors + rails,
            "Power mode": self.power_mode or _MISSING,
            "Device memory": (
                f"{memory.measured / _MIB:.0f} MiB taken; engine file {memory.engine_file / _MIB:.1f}, "
                f"activations {memory.activations / _MIB:.1f}, inputs and outputs {memory.buffers / _MIB:.1f}"
            ),
        }

    def tables(self) -> dict[str, Rows]:
        """Return the tables of the engine alone by their titles."""
        latency = [["", "median", "p90", "p95", "p99", "GPU", "upload", "download", "host", "images/s", "GPU varies"]]
        sensed = [["", "W", "mJ/image", "GPU MHz", "lowest", "memory MHz", "max \N{DEGREE SIGN}C", "throttling"]]
        for run in self.runs:
            t, s = run.timing, run.sensed
            times = (t.latency.median, t.latency.p90, t.latency.p95, t.latency.p99)
            parts = (part.median for part in (t.gpu, t.upload, t.download, t.host))
            rates = f"{t.images_per_second:.1f}", f"{t.gpu.variation:.1%}"
            latency.append([run.title(), *(f"{ms:.3f}" for ms in (*times, *parts)), *rates])
            energy = s.joules_per_image and s.joules_per_image * 1000
            clocks = (_cell(value, 0) for value in (s.gpu_mhz, s.lowest_gpu_mhz, s.memory_mhz, s.highest_celsius))
            reasons = _MISSING if s.throttling is None else ", ".join(s.throttling) or "none"
            sensed.append([run.title(), _cell(s.watts, 1), _cell(energy, 1), *clocks, reasons])
        groups = [[g.name, str(g.layers), f"{g.milliseconds:.3f}", f"{g.share:.1%}"] for g in self.groups]
        return {
            "Latency in ms, then the medians of its parts": latency,
            "Power and clocks": sensed,
            f"Stages at batch {self.layers_batch}, timed layer by layer": [["", "layers", "ms", "share"], *groups],
        }


def _cell(value: float | None, decimals: int) -> str:
    return _MISSING if value is None else f"{value:.{decimals}f}"
