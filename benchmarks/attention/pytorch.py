"""The two forms that need nothing but PyTorch."""

import torch
from torch import Tensor

from benchmarks.attention.contender import Contender, Mode, Settings, compile_over_rows, front, locations_and_weights
from benchmarks.attention.problems import Job, find_corners
from detrt.model.attention import deformable_attention


def _grid_sample(job: Job, mode: Mode) -> Settings:
    inputs = front(job, mode, locations_and_weights, job.value.dtype)

    def run() -> Tensor:
        locations, weights = inputs()
        return deformable_attention(job.value, job.shape.levels, locations, weights, job.shape.points)

    return {"": run}


def _gather_bare(
    value: Tensor, first_tokens: Tensor, locations: Tensor, weights: Tensor, sizes: Tensor, starts: Tensor
) -> Tensor:
    """The tokens of `value` and the queries of the others are counted through the whole batch."""
    tokens, shares = find_corners(locations, sizes, starts)
    heads = torch.arange(value.shape[1], device=value.device)
    samples = value[first_tokens[:, None, None] + tokens.flatten(2), heads[:, None]]
    return (samples * (shares * weights[..., None]).flatten(2)[..., None]).sum(2).to(value.dtype)


def _gather_whole(
    value: Tensor,
    first_tokens: Tensor,
    offsets: Tensor,
    logits: Tensor,
    reference: Tensor,
    scales: Tensor,
    sizes: Tensor,
    starts: Tensor,
) -> Tensor:
    inputs = locations_and_weights(offsets, logits, reference, scales, torch.float32)
    return _gather_bare(value, first_tokens, *inputs, sizes, starts)


def _compiled_gather(job: Job, mode: Mode) -> Settings:
    batch, queries = job.logits.shape[:2]
    first_tokens = (torch.arange(batch, device=job.device) * job.shape.tokens)[:, None].repeat(1, queries)
    tables = job.point_sizes, job.point_starts
    if mode == "whole":
        rows = [job.value, first_tokens, job.offsets, job.logits, job.reference]
        run = compile_over_rows(_gather_whole, rows, job.scales, *tables)
    else:
        rows = [job.value, first_tokens, *front(job, mode, locations_and_weights, torch.float32)()]
        run = compile_over_rows(_gather_bare, rows, *tables)
    return {"": lambda: run().reshape(batch, queries, -1)}


GRID_SAMPLE = Contender("grid_sample", _grid_sample)
COMPILED_GATHER = Contender("compiled-gather", _compiled_gather)
