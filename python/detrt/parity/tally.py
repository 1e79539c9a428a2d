"""Counting the errors in each group of detections, and how likely sound rounding is to give so many."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import bdtrik, betainc

from detrt.parity import groups, limits
from detrt.parity.evidence import BOXES, SCORES, DetectionErrors, Slot
from detrt.parity.pairing import Floats, Indices
from detrt.parity.results import Count

_BANDS = len(limits.SCORE_BANDS) + 1
_TIERS = {_BANDS - 1: 0.0, 2: limits.DETECTED, 0: limits.CONFIDENT}
"""Each group is judged whole, and again without its weaker bands. These are each tier's last band and least score."""


@dataclass(frozen=True)
class Excess:
    """A count that is over its limit."""

    count: Count
    slot: Slot
    """This is where most of its errors are."""


class Tally:
    """Marks each detection's errors. There is a column for each measure and each size of error."""

    def __init__(self, table: DetectionErrors, noise: DetectionErrors | None, scale: float) -> None:
        ladders = {measure: limits.SCORE_RUNGS if measure == SCORES else limits.BOX_RUNGS for measure in table.errors}
        rungs = [rung for ladder in ladders.values() for rung in ladder]
        sizes = [(measure, rung.error) for measure, ladder in ladders.items() for rung in ladder]
        self.correlations = np.array([rung.correlation for rung in rungs])
        self.columns = [(measure, size * scale) for measure, size in sizes]
        self.table, self.bands = table, groups.score_bands(table)
        self.measured, errors = _errors(table, self.columns)
        self.wrong = (errors > 1).astype(float)
        band_shares = np.array([rung.shares for rung in rungs]).T
        self.noise = None
        if noise is None:
            band_shares = band_shares * limits.UNKNOWN_NOISE_FACTOR
        else:
            bands = groups.score_bands(noise)
            measured, wrong = _chances(noise, sizes, is_list=not table.pairs.is_paired.all())
            by_band = _membership(bands, _BANDS)
            prior = limits.PRIOR_DETECTIONS * wrong.sum(0) / np.maximum(measured.sum(0), 1)
            noise_shares = (by_band @ wrong + prior) / (by_band @ measured + limits.PRIOR_DETECTIONS)
            band_shares = np.maximum(band_shares, noise_shares)
            self.noise = bands, measured, wrong
        self.expected = band_shares[self.bands] * self.measured
        """This is the chance that sound rounding gives each detection each error."""
        self.images = np.unique(table.slots[:, 0], return_inverse=True)[1]

    def count_groups(self, grouping: groups.Grouping, noise_ids: Indices | None) -> "GroupCounts":
        ids = np.unique(grouping.ids[grouping.ids != groups.NOT_COUNTED])
        members = _tier_membership(grouping.ids, ids, self.bands)
        sizes, wrong = members @ self.measured, members @ self.wrong
        shares = members @ self.expected / np.maximum(sizes, 1)
        if self.noise and noise_ids is not None:
            bands, measured, noisy = self.noise
            noise_members = _tier_membership(noise_ids, ids, bands)
            shares = np.maximum(shares, noise_members @ noisy / np.maximum(noise_members @ measured, 1))
        # This is Kish's design effect: the more of a group lies in one image, the fewer independent trials it holds.
        by_image = members @ _membership(self.images, int(self.images.max(initial=0)) + 1).T
        neighbours = by_image.power(2).sum(1) / np.maximum(by_image.sum(1), 1)
        weights = 1 + self.correlations * np.maximum(neighbours[:, None] - 1, 0)
        arrays = np.broadcast_arrays(sizes, wrong, shares.clip(max=1), weights)
        return GroupCounts(
            self, grouping, ids, *(array.reshape(len(_TIERS), len(ids), len(self.columns)) for array in arrays)
        )


@dataclass(frozen=True)
class GroupCounts:
    """The counts of one grouping. Each array is `[tiers, groups, columns]`."""

    tally: Tally
    grouping: groups.Grouping
    ids: Indices
    sizes: Floats
    wrong: Floats
    shares: Floats
    weights: Floats
    """This many detections count as one independent trial."""

    def excesses(self) -> Iterator[tuple[float, Excess]]:
        """Yield the clearest excess in each measure, after the chance that sound rounding would give it."""
        chances, above = np.ones(self.sizes.shape), self.wrong > self.sizes * self.shares
        trials, hits = (self.sizes / self.weights)[above], (self.wrong / self.weights)[above]
        chances[above] = betainc(hits, trials - hits + 1, self.shares[above])
        measures = np.array([measure for measure, _ in self.tally.columns])
        for measure in self.tally.table.errors:
            if (own := np.where(measures == measure, chances, 1)).min(initial=1) < self.grouping.chance:
                tier, group, column = map(int, np.unravel_index(own.argmin(), own.shape))
                yield own.min(), Excess(self.count(tier, group, column), self._worst_slot(tier, group, column))

    def count(self, tier: int, group: int, column: int) -> Count:
        size, wrong, share, weight = (
            a[tier, group, column] for a in (self.sizes, self.wrong, self.shares, self.weights)
        )
        # This inverts the binomial tail of `excesses`, to give the largest count that passes.
        limit = (bdtrik(1 - self.grouping.chance, size / weight, share) + 1) * weight if size and share < 1 else size
        measure, error = self.tally.columns[column]
        name, least_score = self.grouping.describe(int(self.ids[group])), list(_TIERS.values())[tier]
        return Count(measure, error, name, least_score, int(size), int(wrong), int(min(limit, size)))

    def _worst_slot(self, tier: int, group: int, column: int) -> Slot:
        rows = (self.grouping.ids == self.ids[group]) & (self.tally.bands <= list(_TIERS)[tier])
        slots, counts = np.unique(
            self.tally.table.slots[rows & (self.tally.wrong[:, column] > 0)], axis=0, return_counts=True
        )
        return Slot(*slots[counts.argmax()].tolist())


def _errors(table: DetectionErrors, columns: Sequence[tuple[str, float]]) -> tuple[Floats, Floats]:
    """Return 1 where a detection has a column's measure, and its error as a multiple of the column's size."""
    unmeasured = np.full(len(table.pairs), np.nan)
    errors = np.stack([table.errors.get(measure, unmeasured) / size for measure, size in columns], axis=1)
    return (~np.isnan(errors)).astype(float), np.nan_to_num(errors, nan=0, posinf=np.inf)


def is_shaken(table: DetectionErrors) -> NDArray[np.bool_]:
    """Mark the detections that differ so much that they are hardly the same any more."""
    return (table.errors[BOXES] > limits.SHAKEN[0]) | (table.errors[SCORES] > limits.SHAKEN[1])


def _chances(noise: DetectionErrors, columns: Sequence[tuple[str, float]], *, is_list: bool) -> tuple[Floats, Floats]:
    """Return 1 where the noise has a column's measure, and the chance that sound rounding makes that error there."""
    measured, errors = _errors(noise, columns)
    if is_list:  # In a list, a box that moves far loses its partner, and so is wrong by every measure.
        errors = np.maximum(errors, measured * np.minimum(noise.errors[BOXES], 1)[:, None])
    chances = np.minimum(limits.NOISE_FACTOR * errors, 1) ** limits.NOISE_TAIL
    # A query that rounding replaced by another cannot get any worse, but more rounding replaces more of them.
    chances[is_shaken(noise)] *= limits.NOISE_FACTOR
    return measured, chances


def _membership(numbers: Indices, count: int, rows: NDArray[np.intp] | None = None, width: int = 0) -> csr_array:
    """Return a matrix with a row for each of `count` groups, which sums the detections that have its number."""
    rows = np.arange(len(numbers)) if rows is None else rows
    return csr_array((np.ones(len(rows)), (numbers, rows)), shape=(count, width or len(numbers)))


def _tier_membership(detection_ids: Indices, ids: Indices, bands: Indices) -> csr_array:
    """Return a matrix with a row for each tier and each of the groups `ids`, which sums their detections."""
    is_counted, numbers = np.isin(detection_ids, ids), np.searchsorted(ids, detection_ids)
    tiers, rows = np.nonzero(is_counted & (bands <= np.array(list(_TIERS))[:, None]))
    return _membership(tiers * len(ids) + numbers[rows], len(_TIERS) * len(ids), rows, len(bands))
