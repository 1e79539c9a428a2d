"""What a contender is, and the compiled steps that bring it from raw offsets and logits to its own inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

import torch
from torch import Tensor

from benchmarks.attention.problems import Job, locate

Mode = Literal["whole", "bare"]
"""From raw offsets and logits, or from inputs that were made beforehand."""
MODES: tuple[Mode, ...] = ("whole", "bare")

Settings = Mapping[str, Callable[[], Tensor]]
"""Ways to run one job, by name. Each gives `[B, Q, H * D]` on the current stream, and must survive graph capture."""


class Missing(Exception):
    """The contender cannot run on this machine."""


class Unsupported(Exception):
    """The contender has no kernel for this job."""


@dataclass(frozen=True)
class Contender:
    name: str
    settings: Callable[[Job, Mode], Settings]
    """The fastest that gives the right answer counts."""
    is_peer: bool = True


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, fullgraph=True)


def compile_over_rows(function: Callable[..., Any], rows: Sequence[Tensor], *others: object) -> Callable[[], Any]:
    """Merges the first two axes of `rows` and leaves their size free, so that one compilation serves every batch."""
    merged = [tensor.flatten(0, 1) for tensor in rows]
    for tensor in merged:
        torch._dynamo.maybe_mark_dynamic(tensor, 0)
    return partial(_compiled(function), *merged, *others)


def front(job: Job, mode: Mode, step: Callable[..., Sequence[Tensor]], *options: object) -> Callable[[], list[Tensor]]:
    """Calls `step(offsets, logits, reference, scales, *options)`: compiled and every time, or if bare only once."""
    rows = (job.offsets, job.logits, job.reference)
    if mode == "bare":
        made = list(step(*rows, job.scales, *options))
        return lambda: made
    run = compile_over_rows(step, rows, job.scales, *options)
    return lambda: [tensor.unflatten(0, job.logits.shape[:2]) for tensor in run()]


def locations_and_weights(
    offsets: Tensor, logits: Tensor, reference: Tensor, scales: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The usual step. `dtype` is that of the locations."""
    return locate(offsets, reference, scales).to(dtype), logits.softmax(-1)


def by_level(job: Job, tensor: Tensor) -> Tensor:
    """`[B, Q, H, L, K, ...]` from `[B, Q, H, P, ...]`."""
    return tensor.unflatten(3, (len(job.shape.levels), -1))


def require_points(job: Job, counts: Sequence[int]) -> None:
    if job.shape.points[0] not in counts:
        raise Unsupported(f"takes {' or '.join(map(str, counts))} points a level")


def block_sizes(job: Job, lane_channels: int) -> list[int]:
    """For kernels whose block takes whole queries: the largest size that divides the work, up to each power of two."""
    lanes, rows = job.shape.heads * job.shape.channels // lane_channels, job.logits.shape[0] * job.shape.queries
    sizes = [lanes * count for count in range(1, 65) if rows % count == 0]
    return sorted({max((size for size in sizes if size <= limit), default=lanes) for limit in (64, 128, 256, 512)})
