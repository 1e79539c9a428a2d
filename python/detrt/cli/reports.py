"""The parts of a result that several commands put into words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from detrt.graph.swap import LeftAlone
    from detrt.parity.check import Check


def assumed(settings: Iterable[str]) -> Iterator[str]:
    return (f"Assumed: {setting}" for setting in settings)


def left_alone(sites: Iterable[LeftAlone]) -> Iterator[str]:
    return (f"Left alone: {site.node}, because {site.reason}" for site in sites)


def check(result: Check) -> Iterator[str]:
    verdict = "PASSED" if result.passed else "FAILED"
    yield f"Check {verdict}: the {result.checked} in {result.where}, against {result.against}, on {result.inputs}"
    for run in result.batches:
        found = run.comparison
        if found.queries:
            yield (
                f"  batch {run.batch}: {found.detections_agreeing} of {found.detections} detections and "
                f"{found.queries_agreeing} of {found.queries} queries agree; median errors: "
                f"box {found.median_box_error:.1e}, logit {found.median_logit_error:.1e}"
            )
    yield from (f"  Problem: {problem}" for problem in result.problems())
