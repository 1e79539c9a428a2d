"""Which images a candidate runs in which batches."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from detrt.shapes import BatchRange

EVERY_SIZE_UP_TO = 8

Round = list[list[int]]
"""Batches of image numbers that are judged together."""


def asked_sizes(batch: BatchRange) -> list[int]:
    """List every size of the range up to 8, its ends and its optimum."""
    return sorted({*range(batch.min, min(batch.max, EVERY_SIZE_UP_TO) + 1), batch.min, batch.opt, batch.max})


def engine_rounds(batch: BatchRange, image_count: int) -> list[Round]:
    """Run all images at each size, the usual one first. Beyond 8 the sizes include each power of two and the next."""
    powers = (2**exponent for exponent in range(batch.max.bit_length()))
    between = {size for power in powers for size in (power, power + 1) if batch.min < size < batch.max}
    sizes = [batch.opt, *sorted({*asked_sizes(batch), *between} - {batch.opt})]
    return [_fill(_shuffled(image_count, seed=size), [size] * math.ceil(image_count / size)) for size in sizes]


def graph_rounds(batch: BatchRange, image_count: int, *, needs_baseline: bool = False) -> list[Round]:
    """The CPU is slow, so each size runs once, and the images that are left run at the smallest.

    With `needs_baseline`, all images first run at the smallest size, in a round of their own.
    """
    sizes, images = asked_sizes(batch), _shuffled(image_count)
    if needs_baseline and len(sizes) > 1:
        return [_fill(images, [batch.min] * math.ceil(image_count / batch.min)), _fill(images, sizes[1:])]
    return [_fill(images, [batch.min] * math.ceil((image_count - sum(sizes)) / batch.min) + sizes)]


def _shuffled(count: int, seed: int = 0) -> Iterator[int]:
    """Yield all images again and again. They get other neighbours than they had in the original's batches."""
    rng = np.random.default_rng(seed)
    while True:
        yield from rng.permutation(count).tolist()


def _fill(images: Iterator[int], sizes: Sequence[int]) -> Round:
    return [list(islice(images, size)) for size in sizes]
