"""A check in words: its verdict, and its errors beside their limits."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from detrt.cli.blocks import LABEL_WIDTH, Block, Field, Headline, Table, details
from detrt.cli.reports import plural, sentence

if TYPE_CHECKING:
    from detrt.parity.results import Check, Count, Loss

_UNITS = {"boxes": " in 1 - IoU", "scores": " in the logit"}


def verdict(check: Check) -> Iterator[Block]:
    """Give the verdict, and for an inconclusive one the reason and the fix."""
    subject = f"the {check.precision.upper()} {check.checked}"
    if check.verdict == "failed":
        yield Headline("FAILED:", f"{subject} disagrees with the original", "red")
    elif check.verdict == "inconclusive":
        yield Headline("INCONCLUSIVE:", f"no fault was found in {subject}, but that proves little", "yellow")
    elif check.loss and check.loss.accepted:
        yield Headline("PASSED:", f"{subject} differs from the original, within the allowed loss", "green")
    else:
        yield Headline("PASSED:", f"{subject} agrees with the original", "green")
    if not check.diagnosis:
        yield from (f"  {shortfall}" for shortfall in check.shortfalls)


def findings(check: Check) -> Iterator[Block]:
    yield Field("Checked", f"on {check.inputs}")
    yield from details(Field("", line) for line in _scope(check))
    if rows := list(_errors_and_limits(check)):
        yield Table(rows, LABEL_WIDTH)
    if check.passed:
        yield from (Field("", sentence(element)) for element in check.elements)
    if check.loss and check.loss.accepted:
        yield Field(
            "Note", "Accepted: boxes or scores differ by more than rounding explains, so the loss of AP decides"
        )
        yield from details(Field("", error) for error in check.loss.accepted)
    yield from (Field("Problem", failure) for failure in check.failures)
    if check.diagnosis:
        yield from (Field("" if number else "Cause", line) for number, line in enumerate(check.diagnosis.split("\n")))


def _scope(check: Check) -> Iterator[str]:
    yield f"in {check.where}, against {check.against}"
    outputs = ", ".join(check.outputs) or "nothing"
    classes = "1 class" if check.classes == 1 else f"{check.classes} classes"
    yield f"It saw {plural(check.detections, 'detection')} of {classes}, and compared {outputs}"
    counts = [sum(getattr(step, name) for step in check.steps) for name in ("matched", "missing", "extra")]
    batches = ", ".join(str(step.batch) for step in check.steps)
    yield "At batch {}: {} detections matched, {} missing, {} extra".format(batches, *counts)
    if check.passed and check.totals:
        yield "A missing or extra detection counts as off in each row:"


def _errors_and_limits(check: Check) -> Iterator[list[str]]:
    if check.passed:
        has_limits = not (check.loss and check.loss.accepted)
        # One size of each error is shown, about where it begins to cost accuracy. `--json` has them all.
        for _, totals in groupby(check.totals, key=lambda count: count.measure):
            yield _count_row(list(totals)[-3], has_limit=has_limits)
    if loss := check.loss:
        yield from _loss_rows(loss, is_a_failure=str(loss) in check.failures)


def _loss_rows(loss: Loss, *, is_a_failure: bool) -> Iterator[list[str]]:
    """The limit stands beside the figure that is held to it. A failure has that figure in its own words."""
    estimate = ["AP points lost, by estimate", f"{loss.estimated:.{4 if 0 < loss.estimated < 0.01 else 2}f}"]
    rows = [(estimate, loss.deciding_scoring is None)]
    if scoring := loss.measured:
        name = f"AP points lost, from {scoring.original:.2f} to {scoring.candidate:.2f}"
        rows.append(([name, scoring.loss_in_words()], loss.deciding_scoring is not None))
    for cells, decides in rows:
        if not (decides and is_a_failure):
            yield [*cells, f"limit {loss.limit:g}" if decides and loss.limit is not None else ""]


def _count_row(count: Count, *, has_limit: bool) -> list[str]:
    name = f"{count.measure} off by over {count.error:g}{_UNITS.get(count.measure, '')}"
    return [name, f"{count.wrong} of {count.detections}", f"limit {count.limit}" if has_limit else ""]
