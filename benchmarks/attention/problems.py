"""The inputs that are measured, and the reference output for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor

from benchmarks.attention.recording import Recording
from benchmarks.attention.shapes import Shape
from detrt.model.attention import deformable_attention

PATTERNS = ("clustered", "uniform", "outside")
"""These patterns of locations are drawn at random."""
TRAINED = "trained"
"""This pattern comes from a recording of a trained decoder."""
DTYPES = {"fp16": torch.float16, "fp32": torch.float32}
_OBJECTS = 12


def sampling_locations(offsets: Tensor, reference: Tensor, scales: Tensor) -> Tensor:
    """Return the sampling locations `[..., H, P, 2]` in the type of `reference`, which is `[..., 1, 2 or 4]`."""
    reference, steps = reference.unsqueeze(-2), offsets.to(reference.dtype) * scales
    return reference[..., :2] + (steps * reference[..., 2:] if reference.shape[-1] == 4 else steps)


def find_corners(locations: Tensor, sizes: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
    """Return the corners' tokens and bilinear weights, each `[..., P, 4]`. An outside corner has 0 for both."""
    pixels = (locations * sizes - 0.5).unsqueeze(-2)
    corner = torch.arange(4, device=locations.device)
    corners = pixels.floor() + torch.stack([corner % 2, corner // 2], -1)
    weights, within = 1 - (pixels - corners).abs(), (corners >= 0) & (corners < sizes.unsqueeze(-2))
    inside, (x, y) = within[..., 0] & within[..., 1], corners.int().unbind(-1)
    return (starts[:, None] + y * sizes[:, :1] + x) * inside, weights[..., 0] * weights[..., 1] * inside


class Problem:
    """One problem's tensors, in the shapes that `detrt.model.operator.attention` takes."""

    def __init__(
        self, shape: Shape, batch: int, pattern: str | Recording, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.shape, self.device = shape, device
        self._generator = torch.Generator(device).manual_seed(0)
        sizes, starts = torch.tensor(shape.levels, device=device), torch.tensor(shape.starts, device=device)
        even_levels = shape.point_levels[:: shape.even_points]
        self.level_shapes = sizes[even_levels]
        """`[L, (height, width)]`, with a level for every `shape.even_points` points."""
        self.level_starts = starts[even_levels]
        self.point_sizes = sizes[shape.point_levels].flip(-1).int()
        """`[P, (width, height)]`"""
        self.point_starts = starts[shape.point_levels].int()

        per_point = (batch, shape.queries, shape.heads, sum(shape.points))
        self.value = self._normal(batch, shape.tokens, shape.heads, shape.channels).to(dtype)
        self.logits = self._normal(*per_point).to(dtype)
        if shape.decoder_queries:
            self.reference = self._boxes(batch)
            self.scales = torch.tensor([[0.5 / shape.points[level]] * 2 for level in shape.point_levels], device=device)
            spread = 0.25 / self.scales  # Two standard deviations reach the box's edge.
        else:
            self.reference = self._pixel_centres().repeat(batch, 1, 1).unsqueeze(2)
            self.scales = 1 / self.point_sizes
            spread = torch.tensor(2.0)  # In pixels.
        if isinstance(pattern, Recording):
            boxes, steps = pattern.fitted_to(shape, batch)
            self.reference, self.offsets = boxes.unsqueeze(2), (steps / self.scales).to(dtype)
        elif pattern == "clustered":
            self.offsets = (self._normal(*per_point, 2) * spread).to(dtype)
        else:
            span = 1 if pattern == "uniform" else 3  # With a span of 3, a ninth of the points lie inside.
            targets = 0.5 + span * (self._uniform(*per_point, 2) - 0.5)
            origin = self.reference[..., None, :2]
            extent = self.reference[..., None, 2:] if shape.decoder_queries else 1
            self.offsets = ((targets - origin) / (extent * self.scales)).to(dtype)
        self._matrices = (
            self.value.flatten(2).repeat(1, 1, shape.layers),
            torch.cat([self.offsets.flatten(2), self.logits.flatten(2)], 2),
        )

    def as_columns(self) -> list[Tensor]:
        """Return the value, offsets and logits as detrt's engines hold them: as columns of merged matmuls' outputs."""
        values, queries = self._matrices
        parts = values.chunk(self.shape.layers, 2)[-1], *queries.tensor_split([self.offsets[0, 0].numel()], 2)
        return [
            part.view(like.shape) for part, like in zip(parts, (self.value, self.offsets, self.logits), strict=True)
        ]

    def _normal(self, *size: int) -> Tensor:
        return torch.randn(size, generator=self._generator, device=self.device)

    def _uniform(self, *size: int) -> Tensor:
        return torch.rand(size, generator=self._generator, device=self.device)

    def _boxes(self, batch: int) -> Tensor:
        """Draw a reference box for each query, near one of the few objects in its image."""
        centres, sizes = 0.1 + 0.8 * self._uniform(batch, _OBJECTS, 2), 0.05 + 0.45 * self._uniform(batch, _OBJECTS, 2)
        chosen = (self._uniform(self.shape.queries) * _OBJECTS).long()
        centres, sizes = centres[:, chosen], sizes[:, chosen]
        jitter = 0.15 * self._normal(2, *sizes.shape)
        return torch.cat([centres + sizes * jitter[0], sizes * jitter[1].exp()], -1).unsqueeze(2)

    def _pixel_centres(self) -> Tensor:
        axes = [
            [(torch.arange(size, device=self.device) + 0.5) / size for size in level] for level in self.shape.levels
        ]
        return torch.cat([torch.cartesian_prod(*pair) for pair in axes]).flip(-1)

    @contextmanager
    def negated_inputs(self) -> Iterator[None]:
        """Negate the value, offsets and logits in place for a while. Unlike a copy, this takes no memory."""
        tensors = self.value, self.offsets, self.logits, *self._matrices
        for tensor in tensors:
            tensor.neg_()
        try:
            yield
        finally:
            for tensor in tensors:
                tensor.neg_()

    @cached_property
    def expected(self) -> Tensor:
        """The FP64 reference output. It is computed an image at a time, since `grid_sample` stores every sample."""
        images = []
        for value, offsets, logits, reference in zip(
            *(tensor.split(1) for tensor in (self.value, self.offsets, self.logits, self.reference)), strict=True
        ):
            locations = sampling_locations(offsets, reference.double(), self.scales)
            weights = logits.double().softmax(-1)
            images.append(
                deformable_attention(value.double(), self.shape.levels, locations, weights, self.shape.points)
            )
        return torch.cat(images)

    def error(self, output: Tensor) -> float:
        """Return the relative RMS error of `output`, which is NaN if the output contains a NaN."""
        if output.shape != self.expected.shape or output.dtype != self.value.dtype:
            wanted = f"{self.value.dtype} {list(self.expected.shape)}"
            raise ValueError(f"the output is {output.dtype} {list(output.shape)}, not {wanted}")
        return float((output - self.expected).norm() / self.expected.norm())

    def minimum_traffic(self) -> int:
        """Count the bytes that must cross the memory bus: each sampled head of a token, other inputs, the output."""
        heads, sampled = torch.arange(self.shape.heads, device=self.device)[:, None, None], 0
        for offsets, reference in zip(self.offsets, self.reference, strict=True):
            locations = sampling_locations(offsets, reference, self.scales)
            tokens, weights = find_corners(locations, self.point_sizes, self.point_starts)
            sampled += (tokens * self.shape.heads + heads)[weights > 0].unique().numel()
        elements = sampled * self.shape.channels + self.expected.numel()
        return elements * self.value.element_size() + self.offsets.nbytes + self.logits.nbytes + self.reference.nbytes
