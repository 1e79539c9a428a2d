"""Telling apart layouts of boxes whose numbers look alike, by how the boxes move when the picture is mirrored."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_SURE_BOXES = 3
_CLEARLY_BETTER = 3
"""A rarer layout wins only if it misplaces the boxes this many times less than the usual one."""


class Mirrored(NamedTuple):
    """The boxes of one picture and of its mirror image, each with the best first. Left and right change places."""

    boxes: NDArray[Any]
    mirrored: NDArray[Any]

    def has_y_first(self) -> bool:
        """Of two corners' coordinates, those that stay as they were are the vertical ones."""
        return self._is_better(self._misfit(self.boxes, [0, 2]), self._misfit(self.boxes, [1, 3]))

    def starts_at_corner(self, width: float) -> bool:
        """Tell a box's corner from its centre, in a picture of this width. The last two numbers are its size."""
        centres = self.boxes * (-1, 1, 1, 1) + (width, 0, 0, 0)
        corners = centres - self.boxes[:, 2:3] * (1, 0, 0, 0)
        return self._is_better(*(self._misfit(expected, [0, 1, 2, 3]) for expected in (corners, centres)))

    def _misfit(self, expected: NDArray[Any], columns: list[int]) -> float:
        """Return how far the best few expected boxes usually lie from the nearest box of the mirror image."""
        ours, theirs = expected[:_SURE_BOXES, columns], self.mirrored[: 2 * _SURE_BOXES, columns]
        return float(np.median(np.abs(ours[:, None] - theirs).max(2).min(1))) if ours.size and theirs.size else np.inf

    @staticmethod
    def _is_better(rarer: float, usual: float) -> bool:
        return _CLEARLY_BETTER * rarer < usual
