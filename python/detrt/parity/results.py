"""What a check compared and how it came out. A manifest stores it."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from detrt.options import Numerics
from detrt.parity.limits import DEFAULT_LOSS, SURE_STANDARD_ERRORS

Verdict = Literal["passed", "inconclusive", "failed"]


@dataclass(frozen=True)
class Count:
    """How many detections of a group have an error above some size, and how many may."""

    measure: str
    """This is `boxes` for 1 - IoU, `scores` for the logit, or an output's name in quotes, such as that of the masks."""
    error: float
    group: str
    """These words name the group. They are empty for the total."""
    least_score: float
    detections: int
    wrong: int
    """A detection that one side lacks is wrong at every size of error."""
    limit: int

    def __str__(self) -> str:
        units = {"boxes": "in 1 - IoU", "scores": "in the score's logit"}
        scoring = f"scoring {self.least_score:g} or more" if self.least_score else ""
        which = " ".join(filter(None, ["detections", self.group, scoring]))
        return (
            f"{self.wrong} of {self.detections} {which} are missing, extra or off by over {self.error:g} "
            f"{units.get(self.measure, f'in {self.measure}')} (limit {self.limit})"
        )


@dataclass(frozen=True)
class ElementError:
    """The error of an output of no known meaning, in the image where it is worst."""

    output: str
    kind: str
    error: float
    limit: float

    @property
    def is_within_limit(self) -> bool:
        return self.error <= self.limit

    def __str__(self) -> str:
        return f"the {self.kind} of {self.output} is {self.error:.2g} (limit {self.limit:.2g})"


@dataclass(frozen=True)
class Scoring:
    """The AP of both sides on annotated images, in points of 100."""

    annotations: str
    images: int
    original: float
    candidate: float
    standard_error: float | None = None
    """This is that of the loss. It is None if too few images have objects."""

    @property
    def loss(self) -> float:
        return self.original - self.candidate

    def proves_within(self, limit: float) -> bool:
        """Tell whether the loss is so far below the limit that the choice of images cannot be the reason."""
        return self.standard_error is not None and self.loss + SURE_STANDARD_ERRORS * self.standard_error <= limit

    def loss_in_words(self) -> str:
        return f"{self.loss:.2f}" + ("" if self.standard_error is None else f" +/- {self.standard_error:.2f}")


@dataclass(frozen=True)
class Loss:
    """The AP points, of 100, that the candidate loses."""

    estimated: float
    """This comes from the original's own detections, without annotations."""
    measured: Scoring | None
    max_loss: float | None
    """This is the limit that the user set."""
    limit: float | None
    """This is the limit that was applied. It is None where the errors alone decide."""
    accepted: list[str]
    """These errors are over their limits, and do not fail the check because the loss is within its own."""
    standard_error: float | None = None
    """This is that of the estimate. It is worked out for a quantized candidate alone."""

    @property
    def deciding_scoring(self) -> Scoring | None:
        """Return the true AP if the loss is judged by it, and None if it is judged by the estimate.

        The true AP of a few images can hide a loss by chance. So it overrules a larger estimate only if it is sure.
        """
        scoring = self.measured
        is_sure = scoring and self.limit is not None and scoring.proves_within(self.limit)
        return scoring if scoring and (is_sure or not scoring.loss < self.estimated) else None

    @property
    def points(self) -> float:
        return scoring.loss if (scoring := self.deciding_scoring) else self.estimated

    @property
    def limit_without_annotations(self) -> float | None:
        """Return the `max_loss` under which the same candidate passes where there is only the estimate."""
        if self.measured is None or self.limit is None or self.estimated + (self.standard_error or 0) <= self.limit:
            return self.max_loss
        return min(100, math.ceil(10 * (self.estimated + DEFAULT_LOSS)) / 10) if self.accepted else None

    def __str__(self) -> str:
        limit = "" if self.limit is None else f" (limit {self.limit:g})"
        if not (scoring := self.deciding_scoring):
            return f"an estimated {self.points:.{2 if self.points >= 0.01 else 4}f} AP points are lost{limit}"
        change = f"from {scoring.original:.2f} to {scoring.candidate:.2f} on {scoring.images} annotated images"
        return f"AP goes {change}, a loss of {scoring.loss_in_words()} points{limit}"


@dataclass(frozen=True)
class Step:
    """What ran at one batch size. The counts are of detections that users would see."""

    batch: int
    images: int
    matched: int
    missing: int
    extra: int


@dataclass(frozen=True)
class Check:
    """Exactly what was compared, and how it came out."""

    passed: bool
    """Whether no fault was found. The `verdict` says whether enough was seen for that to mean much."""
    verdict: Verdict
    checked: Literal["graph", "engine"]
    where: str
    against: str
    inputs: str
    outputs: list[str]
    precision: Numerics
    """The candidate was judged as being of this precision."""
    detections: int
    """The original has this many detections that users would see, in this many `classes`."""
    classes: int
    steps: list[Step]
    totals: list[Count]
    elements: list[ElementError]
    loss: Loss | None
    failures: list[str]
    shortfalls: list[str]
    """These say why a pass is inconclusive, and what the check needs."""
    diagnosis: str | None
    format_1: dict[str, Any] | None = None
    """A check that 0.1.0 made had another rule. Its record is kept here as it was."""

    def problems(self) -> list[str]:
        """List why it failed."""
        return self.failures
