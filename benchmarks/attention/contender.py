"""The interface of a contender (an implementation under test), and helpers that prepare its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

import torch
from torch import Tensor

from benchmarks.attention.problems import Problem, sampling_locations

Mode = Literal["raw", "precomputed"]
"""In "raw" mode the time includes the softmax and the locations. In "precomputed" mode they are computed beforehand."""
MODES: tuple[Mode, ...] = ("raw", "precomputed")

Configs = Mapping[str, Callable[[], Tensor]]
"""Named ways to run one problem. Each returns `[B, Q, H * D]`, and must queue all its work on the current stream."""


class Missing(Exception):
    """The contender cannot run on this machine."""


class Unsupported(Exception):
    """The contender has no kernel for this problem."""


@dataclass(frozen=True)
class Contender:
    name: str
    configs: Callable[[Problem, Mode], Configs]
    """Returns the configurations to try. The fastest one that gives the right answer is reported."""
    is_peer: bool = True
    """Peers are the implementations that detrt is compared with."""


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, fullgraph=True)


def compile_over_rows(function: Callable[..., Any], rows: Sequence[Tensor], *others: object) -> Callable[[], Any]:
    """Merge the first two axes of `rows` into one dynamic axis, so that one compilation serves every batch size."""
    merged = [tensor.flatten(0, 1) for tensor in rows]
    for tensor in merged:
        torch._dynamo.maybe_mark_dynamic(tensor, 0)
    return partial(_compiled(function), *merged, *others)


def front(
    problem: Problem, mode: Mode, step: Callable[..., Sequence[Tensor]], *options: object
) -> Callable[[], list[Tensor]]:
    """Return a function that gives the results of `step(offsets, logits, reference, scales, *options)`.

    In "raw" mode, that function runs the compiled step at every call. Otherwise the step runs once, here.
    """
    rows = (problem.offsets, problem.logits, problem.reference)
    if mode == "precomputed":
        precomputed = list(step(*rows, problem.scales, *options))
        return lambda: precomputed
    run = compile_over_rows(step, rows, problem.scales, *options)
    return lambda: [tensor.unflatten(0, problem.logits.shape[:2]) for tensor in run()]


def locations_and_weights(
    offsets: Tensor, logits: Tensor, reference: Tensor, scales: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The preprocessing step that most contenders need. `dtype` is the type of the locations."""
    return sampling_locations(offsets, reference, scales).to(dtype), logits.softmax(-1)


def split_levels(problem: Problem, tensor: Tensor) -> Tensor:
    """Reshape `[B, Q, H, P, ...]` to `[B, Q, H, L, P / L, ...]`."""
    return tensor.unflatten(3, (-1, problem.shape.even_points))


def require_points(problem: Problem, counts: Sequence[int]) -> None:
    if problem.shape.even_points not in counts:
        raise Unsupported(f"takes {' or '.join(map(str, counts))} points a level")


def block_sizes(problem: Problem, channels_per_thread: int) -> list[int]:
    """Return the block sizes to try for a kernel whose blocks take whole queries.

    For each power of two from 64 to 512, this takes the largest size up to it that divides the work evenly.
    """
    threads_per_query, rows = (
        problem.shape.heads * problem.shape.channels // channels_per_thread,
        problem.logits.shape[0] * problem.shape.queries,
    )
    sizes = [threads_per_query * count for count in range(1, 65) if rows % count == 0]
    return sorted(
        {max((size for size in sizes if size <= limit), default=threads_per_query) for limit in (64, 128, 256, 512)}
    )
