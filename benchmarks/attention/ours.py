"""detrt's kernels, through their PyTorch operators."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from benchmarks.attention.contender import Contender, Missing, Mode, Settings, Unsupported, front, locations_and_weights
from benchmarks.attention.problems import Job
from detrt.model import operator
from detrt.model.kernel_library import SCHEDULES, find_library


def _by_variant(job: Job, mode: Mode) -> list[tuple[str, Callable[[], Tensor]]]:
    """Each variant that can take the job. The one that the rule picks comes first."""
    library = find_library(job.device.type)
    if library is None:
        raise Missing("no kernel library: name one with --library")
    tables = [side for level in job.shape.levels for side in level], job.shape.point_levels
    if mode == "whole":
        inputs = job.offsets, job.logits, job.reference
        run = partial(operator.attention, job.value, *inputs, *tables, job.scales.flatten().tolist())
    else:
        run = partial(operator.sampling, job.value, *front(job, mode, locations_and_weights, torch.float32)(), *tables)
    variants: dict[str, Callable[[], Tensor]] = {}
    for schedule in SCHEDULES:
        run(schedule)
        variants.setdefault(library.last_variant(), partial(run, schedule))
    return list(variants.items())


def _passed_over(job: Job, mode: Mode) -> Settings:
    if others := _by_variant(job, mode)[1:]:
        return dict(others)
    raise Unsupported("no other variant")


OURS = Contender("detrt", lambda job, mode: dict(_by_variant(job, mode)[:1]), is_peer=False)
"""As users get it: never tuned."""
PASSED_OVER = Contender("detrt-other", _passed_over, is_peer=False)
"""The best variant that the rule did not pick. Where it wins, the rule is wrong."""
