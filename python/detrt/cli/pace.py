"""Following the steps of long work: how far the current one has come, and how long it still needs."""

import math
from collections.abc import Callable

from detrt.progress import Step

_SECONDS_BETWEEN_LOG_LINES = 30


class Pace:
    """Times are in seconds, on any steady clock."""

    def __init__(self) -> None:
        self.step = Step("Starting")
        self._first_count: tuple[int, float] | None = None
        self._ends_at: float | None = None

    def move_on(self, step: Step, now: float) -> None:
        """The pace is taken from the first finished item on, since the time before it includes warming up."""
        if step.title != self.step.title or (step.done or 0) < (self.step.done or 0):
            self._first_count = self._ends_at = None
        self.step = step
        if step.done and step.total:
            first_done, first_at = self._first_count = self._first_count or (step.done, now)
            if step.done > first_done:
                self._ends_at = now + (step.total - step.done) * (now - first_at) / (step.done - first_done)

    def describe(self, now: float) -> str:
        """Give a counted step's count, and the time left while there is an estimate that has not run out."""
        left = (self._ends_at or now) - now if self.step.total else 0
        return self.step.extent() + (f", {clock(math.ceil(left))} left" if left > 0 else "")


class StepLog:
    """A line for each step, and for a long one its count now and then."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write, self._pace, self._written_at = write, Pace(), 0.0

    def move_on(self, step: Step, now: float) -> None:
        is_new = step.title != self._pace.step.title
        self._pace.move_on(step, now)
        if is_new or (step.done is not None and now - self._written_at >= _SECONDS_BETWEEN_LOG_LINES):
            self._write(step.title if is_new else f"{step.title}: {self._pace.describe(now)}")
            self._written_at = now


def clock(seconds: float) -> str:
    """Write a duration as 1:05, or as 2:01:05."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
