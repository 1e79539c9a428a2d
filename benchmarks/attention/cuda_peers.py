"""FlashDeformAttn, mmcv and deformops, each called as its package calls it."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.attention.contender import (
    Configs,
    Contender,
    Missing,
    Mode,
    block_sizes,
    front,
    locations_and_weights,
    require_points,
    split_levels,
)
from benchmarks.attention.packages import DEFORMOPS, FLASH, MMCV
from benchmarks.attention.problems import Problem, sampling_locations


def _packed(offsets: Tensor, logits: Tensor, reference: Tensor, scales: Tensor) -> tuple[Tensor]:
    """FlashDeformAttn takes one tensor that holds, for each head, all the locations and then all the logits."""
    return (torch.cat([sampling_locations(offsets, reference, scales).flatten(-2).to(logits.dtype), logits], -1),)


def _flash(folder: Path, problem: Problem, mode: Mode) -> Configs:
    forward = FLASH.load(folder)
    require_points(problem, (4, 8))
    inputs = front(problem, mode, _packed)

    def run(channels: int, threads: int) -> Tensor:
        tensors = problem.value, problem.level_shapes, problem.level_starts, *inputs()
        return forward(*tensors, len(problem.value), problem.shape.even_points, channels, threads)

    widths = [size // problem.value.element_size() for size in (8, 16, 32)]
    return {f"{c} channels, {t} threads": partial(run, c, t) for c in widths for t in block_sizes(problem, c)}


def _mmcv(folder: Path, problem: Problem, mode: Mode) -> Configs:
    forward, inputs = MMCV.load(folder), front(problem, mode, locations_and_weights, problem.value.dtype)
    levels = problem.level_shapes, problem.level_starts
    return {
        "": lambda: forward(
            problem.value, *levels, *(split_levels(problem, tensor) for tensor in inputs()), len(problem.value)
        )
    }


def _locations(offsets: Tensor, _logits: Tensor, reference: Tensor, scales: Tensor) -> tuple[Tensor]:
    return (sampling_locations(offsets, reference, scales),)


def _deformops(backend: str, folder: Path, problem: Problem, mode: Mode) -> Configs:
    registry = DEFORMOPS.module(folder, "registry")
    # deformops can take the softmax itself, so in raw mode only the locations are computed for it.
    inputs = (
        front(problem, mode, _locations)
        if mode == "raw"
        else front(problem, mode, locations_and_weights, torch.float32)
    )

    def run(backend: str, **options: object) -> Tensor:
        locations, *weights = inputs()
        tensors = (
            problem.value,
            problem.level_shapes,
            problem.level_starts,
            split_levels(problem, locations),
            *(weights or [problem.logits]),
        )
        return registry.msda(*tensors, softmax=not weights, backend=registry.Backend[backend], **options)

    if problem.device.type == "cpu":
        return {"its eager backend": lambda: run("EAGER").to(problem.value.dtype)}
    if backend == "TRITON":
        return {"": partial(run, backend)}
    if not DEFORMOPS.library(folder).exists():
        raise Missing(f"{DEFORMOPS.library(folder)} is not compiled")
    require_points(problem, (4, 8))
    tuned = {
        f"{t} threads": partial(run, backend, channels_per_thread=8, threads_per_block=t)
        for t in block_sizes(problem, 8)
    }
    return {"its own choice": partial(run, backend)} | tuned


def cuda_peers(folder: Path) -> list[Contender]:
    return [
        Contender("flash-deform-attn", partial(_flash, folder)),
        Contender("deformops-cuda", partial(_deformops, "CUDA", folder)),
        Contender("deformops-triton", partial(_deformops, "TRITON", folder)),
        Contender("mmcv", partial(_mmcv, folder)),
    ]
