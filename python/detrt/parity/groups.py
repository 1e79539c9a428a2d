"""The groups in which detections are judged. A fault that is lost in the total stands out in its group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from detrt.parity.evidence import DetectionErrors
from detrt.parity.limits import CHANCE, CLASS_CHANCE, CONFIDENT, IMAGE_CHANCE, SCORE_BANDS
from detrt.parity.pairing import Indices
from detrt.parity.reference import Reference

NOT_COUNTED = -1
_STRIPS = 8
_GRIDS = (4, 5)
"""The image is cut into cells twice, so that a region across the lines of one grid lies in a cell of the other."""
_SIZES = (1 / 32, 1 / 16, 0.09, 1 / 8, 0.18, 1 / 4, 0.35, 1 / 2, 0.7)
_ASPECTS = (1 / 2, 2)
_PLACES = 2**16
"""A place's group is its batch size times this, plus the place."""


@dataclass(frozen=True)
class Grouping:
    """One way to part detections into groups."""

    ids: Indices
    """This is each detection's group, or `NOT_COUNTED`."""
    describe: Callable[[int], str]
    """This gives the words that follow "detections" and name a group."""
    chance: float = CHANCE


@dataclass(frozen=True)
class Names:
    """What a report calls the classes and the images."""

    classes: Sequence[str]
    image: Callable[[int], str]

    @classmethod
    def of(cls, reference: Reference) -> "Names":
        return cls(reference.conventions.class_names or (), reference.samples.name)


NUMBERS = Names((), lambda image: f"image {image + 1}")


def score_bands(table: DetectionErrors) -> Indices:
    """A detection has the band of its higher score. Only the original's can be confident, since rounding adds some."""
    return np.maximum(np.digitize(table.scores, SCORE_BANDS), table.pairs.expected_score < CONFIDENT)


def by_slot(table: DetectionErrors) -> list[Grouping]:
    """Group the detections by the size of their batch, and by their place in it."""
    _, batch, place = table.slots.T
    counted = table.pairs.is_best_class
    return [
        Grouping(np.where(counted & ~table.is_repeat, batch, NOT_COUNTED), "at batch {}".format),
        Grouping(
            np.where(counted, batch * _PLACES + place, NOT_COUNTED),
            lambda group: f"in place {group % _PLACES + 1} of a batch of {group // _PLACES}",
            IMAGE_CHANCE,
        ),
    ]


def by_content(table: DetectionErrors, names: Names = NUMBERS) -> list[Grouping]:
    """Group the detections in every way that does not depend on the batch. The first grouping is the total."""
    pairs = table.pairs
    boxes = np.nan_to_num(pairs.expected_box).clip(-1, 2)
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, np.abs(boxes[:, 2:] - boxes[:, :2]) + 1e-9

    def strips(axis: int, count: int) -> Indices:
        return (centres[:, axis] * count).clip(0, count - 1).astype(np.intp)

    def queries(ids: Indices | int, describe: Callable[[int], str], chance: float = CHANCE) -> Grouping:
        """Each query counts once, since all the classes that it is listed under share its fate."""
        return Grouping(np.where(pairs.is_best_class & ~table.is_repeat, ids, NOT_COUNTED), describe, chance)

    def cells(count: int) -> Grouping:
        def describe(cell: int) -> str:
            row, column = divmod(cell, count)
            return f"centred {_strip(column, count)} from the left and {_strip(row, count)} from the top"

        return queries(strips(1, count) * count + strips(0, count), describe)

    def class_name(label: int) -> str:
        return f"of class {label}" + (f" ({names.classes[label]})" if label < len(names.classes) else "")

    return [
        queries(0, lambda _: ""),
        queries(
            score_bands(table), lambda band: f"with a score {_between(SCORE_BANDS[::-1], len(SCORE_BANDS) - band)}"
        ),
        queries(np.digitize(sides.mean(1), _SIZES), lambda n: f"with a size {_between(_SIZES, n)} of the image"),
        queries(np.digitize(sides[:, 0] / sides[:, 1], _ASPECTS), lambda n: f"with an aspect {_between(_ASPECTS, n)}"),
        queries(strips(0, _STRIPS), lambda n: f"centred {_strip(n, _STRIPS)} from the left"),
        queries(strips(1, _STRIPS), lambda n: f"centred {_strip(n, _STRIPS)} from the top"),
        *map(cells, _GRIDS),
        Grouping(np.where(table.is_repeat, NOT_COUNTED, pairs.label), class_name, CLASS_CHANCE),
        queries(table.slots[:, 0], lambda image: f"in {names.image(image)}", IMAGE_CHANCE),
    ]


def _between(edges: Sequence[float], number: int) -> str:
    if number == 0:
        return f"under {edges[0]:.2g}"
    return f"over {edges[-1]:.2g}" if number == len(edges) else f"from {edges[number - 1]:.2g} to {edges[number]:.2g}"


def _strip(number: int, count: int) -> str:
    return f"{number / count:.0%} to {(number + 1) / count:.0%}"
