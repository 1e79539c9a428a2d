"""The one rule by which graphs and engines are judged.

Rounding moves most detections a little, and a few a lot. So no single error is a fault. The rule counts, in each group
of detections, the errors above each of a few sizes, and fails a count that sound rounding would hardly ever give.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from detrt.parity import groups, limits
from detrt.parity.elements import DIFFERING_IMAGES
from detrt.parity.evidence import BOXES, SCORES, DetectionErrors, Evidence, Slot
from detrt.parity.results import Count, ElementError
from detrt.parity.tally import Excess, GroupCounts, Tally, is_shaken


@dataclass(frozen=True)
class Ruling:
    totals: list[Count]
    """These are the counts over all detections that users would see, or over all if there are none."""
    excesses: list[Excess]
    """These are the clearest one of each grouping and measure, the clearest of all first."""


def judge_detections(
    table: DetectionErrors, noise: DetectionErrors | None, scale: float, names: groups.Names = groups.NUMBERS
) -> Ruling:
    """`noise` compares the original with its dithered self on the same images. `scale` multiplies every error size."""
    ours = groups.by_content(table, names)
    theirs = [grouping.ids for grouping in groups.by_content(noise)] if noise else [None] * len(ours)
    tally = Tally(table, noise, scale)
    counts = [tally.count_groups(grouping, ids) for grouping, ids in zip(ours, theirs, strict=True)]
    counts += [
        counted for grouping in groups.by_slot(table) if len((counted := tally.count_groups(grouping, None)).ids) > 1
    ]
    tier = 1 if counts[0].sizes[1].any() else 0
    totals = [counts[0].count(tier, 0, column) for column in range(len(tally.columns))] if len(counts[0].ids) else []
    return Ruling(totals, _clearest_first(counts) or list(_vanished(table, noise)))


def judge_slots(table: DetectionErrors, usual: DetectionErrors) -> list[Excess]:
    """Find a batch size or a place that is worse than is `usual` for a candidate whose errors have been accepted."""
    tally = Tally(table, usual, scale=1)
    return _clearest_first([tally.count_groups(grouping, None) for grouping in groups.by_slot(table)])


def judge_elements(evidence: Evidence, noise: Evidence | None, scale: float) -> list[tuple[ElementError, Slot]]:
    """Set the worst image's error in each output of no known meaning beside its limit."""
    judged = []
    for (output, kind), (error, slot) in evidence.element_errors.items():
        sound, _ = (noise.element_errors if noise else {}).get((output, kind), (0.0, None))
        limit = limits.ELEMENT_NOISE_FACTOR * sound
        if kind == DIFFERING_IMAGES:
            spare = limits.SPARE_IMAGES / len(evidence.slots)
            limit = max(spare, min(limit + spare, limits.MOST_DIFFERING_IMAGES))
        else:
            limit = scale * max(limit, limits.ELEMENT_LIMITS[kind])
        judged.append((ElementError(output, kind, error, limit), slot))
    return judged


def _vanished(table: DetectionErrors, noise: DetectionErrors | None) -> Iterator[Excess]:
    """One detection is too few for any count, but a confident one does not just vanish in a model that is steady."""
    if noise is None or (is_shaken(noise) & (noise.pairs.expected_score >= limits.SCORE_BANDS[1])).any():
        return
    is_confident = table.pairs.expected_score >= limits.CONFIDENT
    has_moved, has_faded = table.errors[BOXES] > limits.VANISHED[0], table.pairs.actual_score < limits.VANISHED[1]
    if len(rows := np.flatnonzero(is_confident & (has_moved | has_faded))):
        measure, error = (SCORES, limits.SHAKEN[1]) if has_faded[rows[0]] else (BOXES, limits.VANISHED[0])
        count = Count(measure, error, "", limits.CONFIDENT, int(is_confident.sum()), len(rows), limit=0)
        yield Excess(count, Slot(*table.slots[rows[0]].tolist()))


def _clearest_first(counts: Sequence[GroupCounts]) -> list[Excess]:
    return [
        excess
        for _, excess in sorted((found for counted in counts for found in counted.excesses()), key=lambda x: x[0])
    ]
