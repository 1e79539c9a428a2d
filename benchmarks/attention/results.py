"""What a run finds, as it is written to JSON. Times are in microseconds."""

from dataclasses import dataclass, field
from typing import Literal

from benchmarks.attention.contender import Mode
from benchmarks.attention.problems import SHAPES

CACHES = ("warm", "cold")
Status = Literal["ok", "imprecise", "wrong", "failed", "unsupported", "missing", "skipped"]
"""The first two are timed. Imprecise is right, but past detrt's own limit, as FP16 coordinates are."""


@dataclass
class Entry:
    contender: str
    is_peer: bool
    mode: Mode
    status: Status
    note: str = ""
    """The setting that was timed, or the reason that none was."""
    error: float | None = None
    """Relative RMS against FP64."""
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
    """The bytes that must move, at the bandwidth of a copy."""
    entries: list[Entry] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.dtype} {self.pattern} {self.shape} x{self.batch}"

    @property
    def is_encoder(self) -> bool:
        return SHAPES[self.shape].decoder_queries is None

    def entry(self, contender: str, mode: Mode = "whole") -> Entry | None:
        return next((entry for entry in self.entries if (entry.contender, entry.mode) == (contender, mode)), None)

    def times(self, cache: str) -> dict[str, float]:
        """Of each contender that was timed from raw offsets and logits."""
        timed = (entry for entry in self.entries if entry.mode == "whole" and entry.warm is not None)
        return {entry.contender: getattr(entry, cache) for entry in timed}

    def fastest_peer(self, cache: str) -> float | None:
        peers = {entry.contender for entry in self.entries if entry.is_peer}
        return min((time for name, time in self.times(cache).items() if name in peers), default=None)


@dataclass
class Results:
    device: str
    rehearsal: bool
    """Shrunk shapes on the CPU, whose times mean nothing."""
    torch: str
    command: str
    empty_kernel: dict[str, float]
    copy_gigabytes_per_second: float
    instructions: dict[str, str]
    """For each output value of RT-DETR's shape, or why there is no count."""
    contenders: list[str]
    cases: list[Case]
    seconds: float = 0

    @property
    def title(self) -> str:
        return "A rehearsal on the CPU: these times mean nothing" if self.rehearsal else self.device
