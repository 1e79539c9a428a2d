"""The results of a run, as they are written to JSON. Times are in microseconds."""

from dataclasses import dataclass, field
from typing import Literal

from benchmarks.attention.contender import Mode
from benchmarks.attention.shapes import SHAPES

CACHES = ("warm", "cold")
Status = Literal["ok", "imprecise", "wrong", "failed", "unsupported", "missing", "skipped"]
"""Only "ok" and "imprecise" entries are timed. An imprecise output is right, but misses detrt's own tolerance."""


@dataclass
class Entry:
    contender: str
    is_peer: bool
    mode: Mode
    status: Status
    note: str = ""
    """The configuration that was timed, or the reason that none was."""
    error: float | None = None
    """The relative RMS error against the FP64 reference."""
    warm: float | None = None
    cold: float | None = None
    extra_bytes: int | None = None
    """The most GPU memory that torch held during a call, beyond the inputs and the output."""


@dataclass
class Case:
    shape: str
    batch: int
    pattern: str
    dtype: str
    floor: float | None = None
    """A lower bound on the cold time: the minimum memory traffic divided by the bandwidth of a copy."""
    entries: list[Entry] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.dtype} {self.pattern} {self.shape} x{self.batch}"

    @property
    def is_encoder(self) -> bool:
        return SHAPES[self.shape].decoder_queries is None

    def entry(self, contender: str, mode: Mode = "raw") -> Entry | None:
        return next((entry for entry in self.entries if (entry.contender, entry.mode) == (contender, mode)), None)

    def times(self, cache: str) -> dict[str, float]:
        """Return the warm or cold time of each contender that was timed from raw offsets and logits."""
        timed = (entry for entry in self.entries if entry.mode == "raw" and entry.warm is not None)
        return {entry.contender: getattr(entry, cache) for entry in timed}

    def fastest_peer(self, cache: str) -> float | None:
        peers = {entry.contender for entry in self.entries if entry.is_peer}
        return min((time for name, time in self.times(cache).items() if name in peers), default=None)


@dataclass
class Results:
    device: str
    rehearsal: bool
    """A rehearsal runs shrunk shapes on the CPU, so its times mean nothing."""
    torch: str
    command: str
    empty_kernel: dict[str, float]
    copy_gigabytes_per_second: float
    instructions: dict[str, str]
    """Each kernel's instructions for one output value of RT-DETR's shape, or the reason that there is no count."""
    contenders: list[str]
    cases: list[Case]
    seconds: float = 0

    @property
    def title(self) -> str:
        return "A rehearsal on the CPU: these times mean nothing" if self.rehearsal else self.device
