"""detrt's kernels, through their PyTorch operators."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from benchmarks.attention.contender import (
    Configs,
    Contender,
    Missing,
    Mode,
    Unsupported,
    front,
    locations_and_weights,
)
from benchmarks.attention.problems import Problem
from detrt.model import operator
from detrt.model.kernel_library import SCHEDULES, find_library


def _by_variant(problem: Problem, mode: Mode) -> list[tuple[str, Callable[[], Tensor]]]:
    """List each variant that can run the problem. The one that the heuristic picks comes first."""
    library = find_library(problem.device.type)
    if library is None:
        raise Missing("no kernel library: name one with --library")
    tables = [size for level in problem.shape.levels for size in level], problem.shape.point_levels
    value, offsets, logits = problem.as_columns()
    if mode == "raw":
        scales = problem.scales.flatten().tolist()
        run = partial(operator.attention, value, offsets, logits, problem.reference, *tables, scales)
    else:
        run = partial(operator.sampling, value, *front(problem, mode, locations_and_weights, torch.float32)(), *tables)
    variants: dict[str, Callable[[], Tensor]] = {}
    for schedule in SCHEDULES:
        run(schedule)
        variants.setdefault(library.last_variant(), partial(run, schedule))
    return list(variants.items())


def _other_variants(problem: Problem, mode: Mode) -> Configs:
    if others := _by_variant(problem, mode)[1:]:
        return dict(others)
    raise Unsupported("no other variant")


OURS = Contender("detrt", lambda problem, mode: dict(_by_variant(problem, mode)[:1]), is_peer=False)
"""The variant that users get. The benchmark does not tune it."""
OTHER_VARIANTS = Contender("detrt-other", _other_variants, is_peer=False)
"""The best variant that the heuristic did not pick. Where it wins, the heuristic is wrong."""
