"""Multi-scale deformable attention. Its plain core is the reference for the kernel and the portable graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from detrt.model import operator

if TYPE_CHECKING:  # This module must import on a machine that has torch and none of the packages that options needs.
    from detrt.options import Sampling

SpatialShapes = Sequence[Sequence[int]] | Tensor
"""The height and width of each level."""


def deformable_attention(
    value: Tensor,
    shapes: Sequence[Sequence[int]],
    locations: Tensor,
    weights: Tensor,
    points: Sequence[int],
    method: Sampling = "default",
) -> Tensor:
    """Sample each level at its points and sum by weight, giving `[B, Q, H * D]`.

    `value` is `[B, S, H, D]`, `locations` `[B, Q, H, P, 2]` from 0 to 1, and `weights` `[B, Q, H, P]`.
    `points` says how many of the P belong to each level.
    """
    heads, channels = int(value.shape[2]), int(value.shape[3])
    maps = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in shapes], dim=-1)
    coordinates = locations if method == "discrete" else 2 * locations - 1
    grids = coordinates.transpose(1, 2).flatten(0, 1).split(list(points), dim=2)
    sample = _sample_nearest if method == "discrete" else _sample_bilinear
    samples = [sample(m.reshape(-1, channels, h, w), grid) for m, grid, (h, w) in zip(maps, grids, shapes, strict=True)]
    summed = (torch.cat(samples, dim=-1) * weights.transpose(1, 2).flatten(0, 1).unsqueeze(1)).sum(-1)
    return summed.reshape(-1, heads * channels, int(weights.shape[1])).transpose(1, 2)


def _sample_bilinear(maps: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(maps, grid, mode="bilinear", padding_mode="zeros", align_corners=False)


def _sample_nearest(maps: Tensor, locations: Tensor) -> Tensor:
    """Take the nearest pixel to each location, as RT-DETRv2's discrete sampling does."""
    channels, height, width = (int(n) for n in maps.shape[1:])
    x = (locations[..., 0] * width + 0.5).long().clamp(0, width - 1)
    y = (locations[..., 1] * height + 0.5).long().clamp(0, height - 1)
    tokens = (y * width + x).flatten(1).unsqueeze(1).expand(-1, channels, -1)
    return maps.flatten(2).gather(2, tokens).reshape(-1, channels, *(int(n) for n in x.shape[1:]))


def initial_offsets(heads: int, points: Sequence[int]) -> Tensor:
    """Return the offsets' bias before training. Each head looks along its own ray, with its points one step apart."""
    angles = torch.arange(heads) * (2 * math.pi / heads)
    rays = functional.normalize(torch.stack([angles.cos(), angles.sin()], dim=-1), p=math.inf, dim=-1)
    steps = torch.tensor([step + 1 for count in points for step in range(count)])
    return (rays[:, None] * steps[:, None]).flatten()


class MSDeformableAttention(nn.Module):
    """Each query attends to a few learned points around its reference, on every level."""

    def __init__(
        self,
        embed_dim: int = 256,
        num_heads: int = 8,
        num_levels: int = 3,
        num_points: int | Sequence[int] = 4,
        method: Sampling = "default",
        offset_scale: float = 0.5,
    ) -> None:
        super().__init__()
        self.points = [num_points] * num_levels if isinstance(num_points, int) else list(num_points)
        if len(self.points) != num_levels:
            raise ValueError(f"{num_levels} levels need as many point counts, not {self.points}")
        if embed_dim % num_heads:
            raise ValueError(f"a width of {embed_dim} does not divide into {num_heads} heads")
        self.num_heads = num_heads
        self.method = method
        self.offset_scale = offset_scale
        self.point_levels = [level for level, count in enumerate(self.points) for _ in range(count)]
        # The kernel takes the buffer's values from the host, where reading them does not wait for the GPU.
        self._points_scale = [1 / self.points[level] for level in self.point_levels]
        self.num_points_scale = nn.Buffer(torch.tensor(self._points_scale))

        self.sampling_offsets = nn.Linear(embed_dim, num_heads * sum(self.points) * 2)
        self.attention_weights = nn.Linear(embed_dim, num_heads * sum(self.points))
        self.value_proj = nn.Linear(embed_dim, embed_dim)
        self.output_proj = nn.Linear(embed_dim, embed_dim)
        self._reset_parameters()

    @torch.no_grad()
    def _reset_parameters(self) -> None:
        self.sampling_offsets.bias.copy_(initial_offsets(self.num_heads, self.points))
        for parameter in (self.sampling_offsets.weight, *self.attention_weights.parameters()):
            parameter.zero_()
        for projection in (self.value_proj, self.output_proj):
            nn.init.xavier_uniform_(projection.weight)
            projection.bias.zero_()

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: object) -> None:
        state_dict.setdefault(prefix + "num_points_scale", self.num_points_scale)  # v1 does not store it.
        super()._load_from_state_dict(state_dict, prefix, *args)
        self._points_scale = self.num_points_scale.tolist()

    def forward(
        self,
        query: Tensor,
        reference_points: Tensor,
        value: Tensor,
        value_spatial_shapes: SpatialShapes,
        value_mask: Tensor | None = None,
    ) -> Tensor:
        """Attend from `query` `[B, Q, C]` to `value` `[B, S, C]`.

        `reference_points` is `[B, Q, 1 or L, 2 or 4]`: points, or boxes as centre and size, from 0 to 1.
        `value_mask` is `[B, S]`, and false on padding.
        """
        shapes = [(int(h), int(w)) for h, w in value_spatial_shapes]
        queries, tokens, width = int(query.shape[1]), int(value.shape[1]), int(value.shape[2])
        if len(shapes) != len(self.points) or sum(h * w for h, w in shapes) != tokens:
            raise ValueError(f"levels of {shapes} do not describe {len(self.points)} levels with {tokens} tokens")
        levels, coordinates = int(reference_points.shape[2]), int(reference_points.shape[3])
        if levels not in (1, len(shapes)) or coordinates not in (2, 4):
            raise ValueError(
                f"references must be [B, Q, 1 or {len(shapes)}, 2 or 4], not {list(reference_points.shape)}"
            )

        value = self.value_proj(value)
        if value_mask is not None:
            value = value.masked_fill(~value_mask.bool().unsqueeze(-1), 0)
        value = value.reshape(-1, tokens, self.num_heads, width // self.num_heads)
        per_point = (-1, queries, self.num_heads, len(self.point_levels))
        offsets = self.sampling_offsets(query).reshape(*per_point, 2)
        logits = self.attention_weights(query).reshape(per_point)
        if self.method == "default" and operator.can_run(
            (value, offsets, logits), reference_points, len(shapes), len(self.point_levels)
        ):
            return self.output_proj(self._run_kernel(value, offsets, logits, reference_points, shapes))
        locations, weights = self._locate(reference_points, offsets, shapes), logits.softmax(-1)
        return self.output_proj(deformable_attention(value, shapes, locations, weights, self.points, self.method))

    def _run_kernel(
        self, value: Tensor, offsets: Tensor, logits: Tensor, reference: Tensor, shapes: Sequence[tuple[int, int]]
    ) -> Tensor:
        if reference.shape[3] == 2:
            scales = [1 / size for level in self.point_levels for size in shapes[level][::-1]]
        else:
            scales = [scale * self.offset_scale for scale in self._points_scale for _axis in "xy"]
        reference = reference.float().expand(*logits.shape[:2], -1, -1)
        level_shapes = [size for shape in shapes for size in shape]
        return operator.attention(value, offsets, logits, reference, level_shapes, self.point_levels, scales)

    def _locate(self, reference: Tensor, offsets: Tensor, shapes: Sequence[tuple[int, int]]) -> Tensor:
        """Return the sampling locations. Offsets are in pixels around a point, and in fractions of a box's size."""
        if int(reference.shape[2]) > 1:
            reference = reference[:, :, self.point_levels]
        reference = reference.unsqueeze(2)
        if int(reference.shape[-1]) == 2:
            return reference + offsets / offsets.new_tensor([shapes[level][::-1] for level in self.point_levels])
        return reference[..., :2] + offsets * (self.num_points_scale[:, None] * self.offset_scale) * reference[..., 2:]
