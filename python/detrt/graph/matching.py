"""Working out which node a site computes, by running its parts, and proving it on random inputs.

Nothing here reads names or follows a template. Numbered inputs are pushed through the graph to see where each
element lands, and a match stands only if the node and the subgraph that it would replace give the same result.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from detrt.graph import portable, runtime
from detrt.graph.operator import MAX_LEVELS, MAX_POINTS, Attention
from detrt.graph.probe import Probe
from detrt.graph.sites import Site
from detrt.shapes import Shape

_LARGE = 2.0**20
"""An offset so large that the -1 in a grid's `2 * location - 1` costs no precision."""
_LOCATION_TOLERANCE = 2e-6
"""A few FP32 roundings of a location near 1."""
_RESULT_TOLERANCE = 2e-3
"""Such an error on a level 1,000 wide, with values near 1. Any other sampling is off by 0.1 and more."""

Array = NDArray[Any]


class RefusalError(Exception):
    """Why a site is left alone."""


@dataclass(frozen=True)
class Operand:
    """A tensor of the graph, and the shape in which the node reads it: as `tensor * scale + shift`."""

    tensor: gs.Tensor
    shape: Shape
    scale: float = 1.0
    shift: float = 0.0


@dataclass(frozen=True)
class Match:
    attention: Attention
    operands: list[Operand]
    """In the node's order."""
    result: Operand


@dataclass(frozen=True)
class _Fit:
    """Locations that follow a formula of ours, and random inputs of it, some of which point outside."""

    attention: Attention
    operands: list[Operand]
    trial: list[Array]


def match(site: Site, probe: Probe) -> Match:
    """The fused form where it holds, else the plain one."""
    return _Matcher(site, probe).match()


def _check_sampler(node: gs.Node) -> None:
    mode, padding = node.attrs.get("mode", "linear"), node.attrs.get("padding_mode", "zeros")
    if mode not in ("linear", "bilinear"):
        raise RefusalError(f"it samples by {mode}, not bilinearly")
    if padding != "zeros":
        raise RefusalError(f"it pads by {padding}, not with zeros")
    if node.attrs.get("align_corners", 0):
        raise RefusalError("it samples with align_corners")


class _Matcher:
    def __init__(self, site: Site, probe: Probe) -> None:
        self.site, self.probe = site, probe
        self.rng = np.random.default_rng(0)
        for node in site.samplers:
            _check_sampler(node)
        if not site.results:
            raise RefusalError("no sum by computed weights follows the sampling")
        self.maps, self.grids = ([node.inputs[i] for node in site.samplers] for i in (0, 1))
        maps, grids = ([probe.shape(tensor) for tensor in tensors] for tensors in (self.maps, self.grids))
        sizes = {(*m[:2], g[1]) for m, g in zip(maps, grids, strict=True)}
        if any(len(m) != 4 for m in maps) or len(sizes) != 1 or maps[0][0] % probe.batch:
            raise RefusalError("its levels are not 2D maps with the same heads, channels and queries")
        self.batch, self.queries = probe.batch, grids[0][1]
        self.heads, self.channels = maps[0][0] // probe.batch, maps[0][1]
        self.level_shapes = tuple((m[2], m[3]) for m in maps)
        self.slot_levels = np.repeat(np.arange(len(grids)), [g[2] for g in grids])
        """The level of each point, in the order of the samplers, which need not be that of the offsets."""
        self.points = len(self.slot_levels)
        if len(maps) > MAX_LEVELS or self.points > MAX_POINTS:
            raise RefusalError(f"it has more than {MAX_LEVELS} levels or {MAX_POINTS} points")
        self.per_point = (self.batch, self.queries, self.heads, self.points)

    def match(self) -> Match:
        value, starts = self._values()
        known = Attention(self.heads, self.channels, self.level_shapes, starts, ())
        values = self.rng.standard_normal(value.shape, np.float32)
        shape = (self.batch, self.queries, self.heads * self.points)
        for fit in chain(self._fused_locations(known), self._plain_locations(known)):
            for tensor in self._sized(self.site.logits if fit.attention.point_scales else self.site.weights, shape):
                first, *reference = fit.operands
                operands = [value, first, Operand(tensor, shape), *reference]
                trial = [values, fit.trial[0], self.rng.standard_normal(shape, np.float32), *fit.trial[1:]]
                if result := self._verified_result(fit.attention, operands, trial):
                    return Match(fit.attention, operands, result)
        raise RefusalError("its result is not the sum of its samples by weight, for each query and head")

    def _sized(self, tensors: Sequence[gs.Tensor], shape: Shape) -> list[gs.Tensor]:
        return [tensor for tensor in tensors if self.probe.size(tensor) == np.prod(shape)]

    def _values(self) -> tuple[Operand, tuple[int, ...]]:
        """The earliest tensor laid out as `[B, S, H * D]`, and each level's first token in it."""
        width = self.heads * self.channels
        lanes = np.arange(self.batch * width)
        for tensor in self.site.values:
            tokens, rest = divmod(self.probe.size(tensor), len(lanes))
            if rest or not (run := self.probe.cut([tensor], self.maps)):
                continue
            shape = (self.batch, tokens, width)
            by_token = [m.reshape(len(lanes), -1) for m in run(np.broadcast_to(np.arange(tokens)[:, None], shape))]
            by_lane = run(np.broadcast_to(lanes.reshape(self.batch, 1, width), shape))
            if all((m == m[0, 0] + np.arange(m.shape[1])).all() for m in by_token) and all(
                (m.reshape(len(lanes), -1) == lanes[:, None]).all() for m in by_lane
            ):
                return Operand(tensor, shape), tuple(int(m[0, 0]) for m in by_token)
        raise RefusalError("its levels are not runs of tokens, row by row, in one [batch, tokens, channels] tensor")

    def _locator(self, *tensors: gs.Tensor) -> Callable[..., Array] | None:
        """The graph's locations from 0 to 1, `[B, Q, H, slot, 2]`, as a function of these tensors."""
        if not (run := self.probe.cut(tensors, self.grids)):
            return None

        def locate(*arrays: Array) -> Array:
            grid = np.concatenate(run(*arrays), axis=2).astype(np.float64)
            return (grid.reshape(self.batch, self.heads, self.queries, -1, 2).swapaxes(1, 2) + 1) / 2

        return locate

    def _line(self, locate: Callable[..., Array], *others: Array) -> tuple[Array, Array, Array] | None:
        """If each slot's location is `x[point] * slope + zero`: the points, slopes and zeros of the slots."""
        numbers = np.broadcast_to(np.arange(1, self.points + 1)[:, None], (*self.per_point, 2))
        feeds = (numbers * 0, np.full(numbers.shape, _LARGE), numbers * _LARGE)
        zero, unit, numbered = (locate(x, *others)[0, 0, 0] for x in feeds)
        with np.errstate(all="ignore"):
            points = np.rint((numbered - zero) / (unit - zero))[:, 0] - 1
        if not np.array_equal(np.sort(points), np.arange(self.points)):
            return None
        return points.astype(int), ((unit - zero) / _LARGE).astype(np.float32), zero

    def _point_levels(self, points: Array) -> tuple[int, ...]:
        return tuple(self.slot_levels[np.argsort(points)].tolist())

    def _fused_locations(self, known: Attention) -> Iterator[_Fit]:
        """The earliest offsets and references from which the locations follow by the operator's formula."""
        shape = (self.batch, self.queries, self.heads * self.points * 2)
        layouts = [(self.batch, self.queries, levels, n) for levels in sorted({1, len(self.maps)}) for n in (4, 2)]
        references = [Operand(t, layout) for layout in layouts for t in self._sized(self.site.geometry, layout)]
        for offsets, reference in product(self._sized(self.site.geometry, shape), references):
            if offsets is reference.tensor or not (locate := self._locator(offsets, reference.tensor)):
                continue
            unit_box = np.broadcast_to(np.array([0, 0, 1, 1])[: reference.shape[3]], reference.shape)
            if not (line := self._line(locate, unit_box)) or not line[1].all():
                continue
            points, slopes, _ = line
            scales = slopes[np.argsort(points)]
            boxes = self.rng.random(reference.shape, np.float32)
            moves = (self.rng.uniform(-0.4, 0.4, (*self.per_point, 2)) / scales).astype(np.float32)
            slot_boxes = boxes[:, :, None, self.slot_levels % reference.shape[2]]
            extents = slot_boxes[..., 2:] if reference.shape[3] == 4 else 1
            expected = slot_boxes[..., :2] + moves[:, :, :, points] * slopes * extents
            if np.abs(locate(moves, boxes) - expected).max() <= _LOCATION_TOLERANCE:
                pairs = tuple((x, y) for x, y in scales.tolist())
                attention = replace(known, point_levels=self._point_levels(points), point_scales=pairs)
                yield _Fit(attention, [Operand(offsets, shape), reference], [moves.reshape(shape), boxes])
                return

    def _plain_locations(self, known: Attention) -> Iterator[_Fit]:
        """The earliest tensor that holds the locations, or the same multiple of each plus a constant."""
        shape = (self.batch, self.queries, self.heads * self.points * 2)
        for tensor in self._sized(self.site.geometry, shape):
            if not (locate := self._locator(tensor)) or not (line := self._line(locate)):
                continue
            points, slopes, zeros = line
            scale, shift = float(slopes[0, 0]), float(zeros[0, 0])
            locations = self.rng.uniform(-0.2, 1.2, (*self.per_point, 2))
            held = ((locations - shift) / scale).astype(np.float32)
            if np.abs(locate(held) - locations[:, :, :, points]).max() <= _LOCATION_TOLERANCE:
                attention = replace(known, point_levels=self._point_levels(points))
                yield _Fit(attention, [Operand(tensor, shape, scale, shift)], [held.reshape(shape)])
                return
        raise RefusalError("no one tensor holds its locations as [batch, queries, heads, points, (x, y)]")

    def _verified_result(self, attention: Attention, operands: list[Operand], trial: list[Array]) -> Operand | None:
        """The earliest tensor that equals the node's output on these inputs."""
        shape = (self.batch, self.queries, self.heads * self.channels)
        results = self._sized(self.site.results, shape)
        if not results or not (run := self.probe.cut([operand.tensor for operand in operands], results)):
            return None
        feeds = {f"input{i}": x * o.scale + o.shift for i, (o, x) in enumerate(zip(operands, trial, strict=True))}
        session = runtime.open_session(portable.single_node_model(attention, feeds))
        ours = runtime.run(session, feeds)["output"]
        for tensor, theirs in zip(results, run(*trial), strict=True):
            if np.abs(theirs.reshape(shape) - ours).max() <= _RESULT_TOLERANCE:
                return Operand(tensor, shape)
        return None
