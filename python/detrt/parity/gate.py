"""From the evidence to a decision: the rule, and the loss that the user allows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from detrt.conventions import Scores
from detrt.options import Numerics
from detrt.parity import limits
from detrt.parity.evidence import BOXES, SCORES, Evidence, Slot
from detrt.parity.groups import NUMBERS, Names
from detrt.parity.loss_estimate import estimate_loss, standard_error
from detrt.parity.results import Count, ElementError, Loss, Scoring
from detrt.parity.rule import Ruling, judge_detections, judge_elements, judge_slots
from detrt.parity.tally import Excess

_MOST_COUNTS = 4
"""A fault fails many groups at once, and only the clearest few are told."""


@dataclass(frozen=True)
class Failure:
    text: str
    slot: Slot
    """This is where it shows best."""
    measure: str | None = None
    """This is the measure or the quoted output that is off, if it is one."""


@dataclass(frozen=True)
class Decision:
    failures: list[Failure]
    totals: list[Count]
    elements: list[ElementError]
    loss: Loss | None
    could_be_accepted: bool
    """Whether all that failed is of a kind that a larger `max_loss` would accept."""


@dataclass(frozen=True)
class Gate:
    precision: Numerics
    noise: Evidence | None
    """This compares the original with its dithered self."""
    names: Names = NUMBERS
    max_loss: float | None = None
    is_own_graph: bool = False
    """Whether the candidate is compared with the graph that it was built from, which is quantized just as it is.

    It must then pass the rule and keep within `max_loss` too.
    """
    scores: Scores = "sigmoid"

    @property
    def accepts_loss(self) -> bool:
        """Errors in boxes and scores are accepted for a quantized candidate, or under a limit above the default."""
        return not self.is_own_graph and (self.precision == "int8" or (self.max_loss or 0) > limits.DEFAULT_LOSS)

    def decide(self, rounds: Sequence[Evidence], scoring: Scoring | None = None) -> Decision:
        """The first round is the one at the usual batch size, which is also the size that the `scoring` ran at."""
        faults = {text: slot for evidence in reversed(rounds) for text, slot in evidence.faults.items()}
        if faults:
            failures = [Failure(f"at batch {slot.batch}, {text}", slot) for text, slot in faults.items()]
            return Decision(failures[:_MOST_COUNTS], [], [], None, could_be_accepted=False)
        scale = limits.ERROR_SCALE[self.precision]
        ruling = self.judge_detections(rounds)
        totals, excesses = ruling.totals, ruling.excesses
        loss = self._loss(rounds, scoring, excesses)
        if loss and loss.accepted:
            scale = limits.ACCEPTED_SCALE
            excesses = self._beyond_acceptance(rounds)
        elements = [judged for evidence in rounds for judged in judge_elements(evidence, self.noise, scale)]
        worst = {(e.output, e.kind): (e, slot) for e, slot in sorted(elements, key=lambda judged: judged[0].error)}
        failures = [Failure(self._words(excess, rounds), excess.slot, excess.count.measure) for excess in excesses]
        failures = failures[:_MOST_COUNTS]
        failures += [Failure(str(e), slot, repr(e.output)) for e, slot in worst.values() if not e.is_within_limit]
        could_be_accepted = all(failure.measure in (BOXES, SCORES) for failure in failures)
        if loss and loss.limit is not None and not loss.points <= loss.limit:
            failures.insert(0, Failure(str(loss), failures[0].slot if failures else rounds[0].slots[0]))
        return Decision(failures, totals, [element for element, _ in worst.values()], loss, could_be_accepted)

    def judge_detections(self, rounds: Sequence[Evidence], scale: float | None = None) -> Ruling:
        """Apply the rule alone. Return the first round's totals, and the excesses with each round's clearest first."""
        noise, scale = self.noise.detections if self.noise else None, scale or limits.ERROR_SCALE[self.precision]
        tables = [evidence.detections for evidence in rounds if evidence.detections]
        rulings = [judge_detections(table, noise, scale, self.names) for table in tables]
        ranked = [(rank, excess) for ruling in rulings for rank, excess in enumerate(ruling.excesses)]
        return Ruling(
            rulings[0].totals if rulings else [], [excess for _, excess in sorted(ranked, key=lambda x: x[0])]
        )

    def _loss(self, rounds: Sequence[Evidence], scoring: Scoring | None, excesses: list[Excess]) -> Loss | None:
        if not rounds[0].detections:
            return None
        # A round with only some of the images gives too rough an estimate. It is held to the first round instead.
        counts = [len({slot.image for slot in evidence.slots}) for evidence in rounds]
        tables = [evidence.detections for evidence, count in zip(rounds, counts, strict=True) if count >= counts[0]]
        estimated = max(estimate_loss(table, self.scores) for table in tables if table)
        errors = [self._words(excess, rounds) for excess in excesses if excess.count.measure in (BOXES, SCORES)]
        limit = self.max_loss
        if limit is None and (scoring or (self.accepts_loss and errors)):
            limit = limits.DEFAULT_LOSS
        error = standard_error(rounds[0].detections, self.scores) if self.precision == "int8" else None
        loss = Loss(estimated, scoring, self.max_loss, limit, accepted=[], standard_error=error)
        if self.accepts_loss and limit is not None and loss.points <= limit:
            return replace(loss, accepted=errors[:_MOST_COUNTS])
        return loss

    def _beyond_acceptance(self, rounds: Sequence[Evidence]) -> list[Excess]:
        """The AP of boxes says nothing about masks, or about a batch size or a place that is worse than the others."""
        excesses = self.judge_detections(rounds, limits.ACCEPTED_SCALE).excesses
        tables = [evidence.detections for evidence in rounds if evidence.detections]
        uneven = [excess for table in tables for excess in judge_slots(table, tables[0])]
        return [excess for excess in excesses if excess.count.measure not in (BOXES, SCORES)] + uneven

    @staticmethod
    def _words(excess: Excess, rounds: Sequence[Evidence]) -> str:
        names_batch = len(rounds) == 1 or "batch" in excess.count.group
        return str(excess.count) if names_batch else f"at batch {excess.slot.batch}, {excess.count}"
