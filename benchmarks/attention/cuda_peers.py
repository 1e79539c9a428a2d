"""FlashDeformAttn, mmcv and deformops, each called as its package calls it."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.attention.contender import (
    Contender,
    Missing,
    Mode,
    Settings,
    block_sizes,
    by_level,
    front,
    locations_and_weights,
    require_points,
)
from benchmarks.attention.packages import DEFORMOPS, FLASH, MMCV
from benchmarks.attention.problems import Job, locate


def _packed(offsets: Tensor, logits: Tensor, reference: Tensor, scales: Tensor) -> tuple[Tensor]:
    """For each head, all locations and then all logits."""
    return (torch.cat([locate(offsets, reference, scales).flatten(-2).to(logits.dtype), logits], -1),)


def _flash(folder: Path, job: Job, mode: Mode) -> Settings:
    forward = FLASH.load(folder)
    require_points(job, (4, 8))
    inputs = front(job, mode, _packed)

    def run(channels: int, threads: int) -> Tensor:
        tensors = job.value, job.level_shapes, job.level_starts, *inputs()
        return forward(*tensors, len(job.value), job.shape.points[0], channels, threads)

    widths = [size // job.value.element_size() for size in (8, 16, 32)]
    return {f"{c} channels, {t} threads": partial(run, c, t) for c in widths for t in block_sizes(job, c)}


def _mmcv(folder: Path, job: Job, mode: Mode) -> Settings:
    forward, inputs = MMCV.load(folder), front(job, mode, locations_and_weights, job.value.dtype)
    levels = job.level_shapes, job.level_starts
    return {"": lambda: forward(job.value, *levels, *(by_level(job, tensor) for tensor in inputs()), len(job.value))}


def _locations(offsets: Tensor, _logits: Tensor, reference: Tensor, scales: Tensor) -> tuple[Tensor]:
    return (locate(offsets, reference, scales),)


def _deformops(backend: str, folder: Path, job: Job, mode: Mode) -> Settings:
    registry = DEFORMOPS.module(folder, "registry")
    # It has a softmax of its own.
    inputs = front(job, mode, _locations) if mode == "whole" else front(job, mode, locations_and_weights, torch.float32)

    def run(backend: str, **options: object) -> Tensor:
        locations, *weights = inputs()
        tensors = job.value, job.level_shapes, job.level_starts, by_level(job, locations), *(weights or [job.logits])
        return registry.msda(*tensors, softmax=not weights, backend=registry.Backend[backend], **options)

    if job.device.type == "cpu":
        return {"its eager backend": lambda: run("EAGER").to(job.value.dtype)}
    if backend == "TRITON":
        return {"": partial(run, backend)}
    if not DEFORMOPS.library(folder).exists():
        raise Missing(f"{DEFORMOPS.library(folder)} is not compiled")
    require_points(job, (4, 8))
    tuned = {
        f"{t} threads": partial(run, backend, channels_per_thread=8, threads_per_block=t) for t in block_sizes(job, 8)
    }
    return {"its own choice": partial(run, backend)} | tuned


def cuda_peers(folder: Path) -> list[Contender]:
    return [
        Contender("flash-deform-attn", partial(_flash, folder)),
        Contender("deformops-cuda", partial(_deformops, "CUDA", folder)),
        Contender("deformops-triton", partial(_deformops, "TRITON", folder)),
        Contender("mmcv", partial(_mmcv, folder)),
    ]
