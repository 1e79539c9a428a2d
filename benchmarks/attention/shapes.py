"""The attention layers of published models, which are what the benchmark measures."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate


@dataclass(frozen=True)
class Shape:
    levels: tuple[tuple[int, int], ...]
    """The height and width of each level."""
    points: tuple[int, ...]
    """The number of sampling points on each level."""
    heads: int = 8
    channels: int = 32
    decoder_queries: int | None = 300
    """This is None for an encoder, which has a query for each token."""
    layers: int = 3
    """In detrt's engines, the values of this many layers are the columns of one matrix."""

    @property
    def tokens(self) -> int:
        return sum(h * w for h, w in self.levels)

    @property
    def queries(self) -> int:
        return self.decoder_queries or self.tokens

    @property
    def starts(self) -> list[int]:
        return list(accumulate((h * w for h, w in self.levels[:-1]), initial=0))

    @property
    def point_levels(self) -> list[int]:
        return [level for level, count in enumerate(self.points) for _ in range(count)]

    @property
    def even_points(self) -> int:
        """Most peers take one number of points for all levels. They get this one, and a level that has more twice."""
        return math.gcd(*self.points)

    def shrunk(self) -> "Shape":
        """Return a similar shape that is small enough for the kernels' CPU harness."""
        levels = tuple((math.ceil(h / 10), math.ceil(w / 10)) for h, w in self.levels)
        return replace(self, levels=levels, heads=2, decoder_queries=self.decoder_queries and 20)


_640 = ((80, 80), (40, 40), (20, 20))
_800_BY_1333 = ((100, 167), (50, 84), (25, 42), (13, 21))
SHAPES = {
    "rtdetr-640": Shape(_640, (4, 4, 4)),
    "rtdetr-1280": Shape(((160, 160), (80, 80), (40, 40)), (4, 4, 4)),
    "dfine-n": Shape(((40, 40), (20, 20)), (6, 6), channels=16),
    "rfdetr": Shape(((40, 40),), (2,), heads=16, channels=16),
    "deimv2-atto": Shape(((20, 20), (10, 10)), (4, 2), channels=8, decoder_queries=100),
    "deimv2-femto": Shape(((26, 26), (13, 13)), (4, 2), channels=12, decoder_queries=150),
    "deimv2-pico": Shape(((40, 40), (20, 20)), (4, 2), channels=14, decoder_queries=200),
    "deimv2-s": Shape(_640, (3, 6, 3), channels=24, layers=4),
    "deimv2-l": Shape(_640, (3, 6, 3), channels=28, layers=4),
    "deformable-decoder": Shape(_800_BY_1333, (4, 4, 4, 4), layers=6),
    "deformable-encoder": Shape(_800_BY_1333, (4, 4, 4, 4), decoder_queries=None, layers=1),
}
