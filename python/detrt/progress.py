"""How long work says what it is doing. The library never prints."""

import re
from collections.abc import Callable
from typing import NamedTuple

Progress = Callable[[str], None]
"""Called with a few words whenever the work moves on. A step whose words end like "3 of 24" is shown as a bar."""

_COUNTED = re.compile(r"(.*?)[:,]? (?:step |round )?([0-9]+) (?:of ([0-9]+)|so far)(?:, ([0-9.]+ \w+ a second))?", re.S)


class Step(NamedTuple):
    """The parts of the words that a `Progress` is given."""

    title: str
    done: int | None = None
    total: int | None = None
    """This is None for work without a known end, such as a camera's frames."""
    rate: str | None = None

    @classmethod
    def parse(cls, words: str) -> "Step":
        if not (match := _COUNTED.fullmatch(words)):
            return cls(words)
        title, done, total, rate = match.groups()
        return cls(title, int(done), int(total) if total else None, rate)

    def extent(self) -> str:
        """Say how far a counted step has come."""
        amount = f"{self.done} so far" if self.total is None else f"{self.done} of {self.total}"
        return f"{amount}, {self.rate}" if self.rate else amount

    def __str__(self) -> str:
        return self.title if self.done is None else f"{self.title}: {self.extent()}"


class Notice(str):
    """These words are no step but a fact, which must stay in view when the work moves on."""


def silent(_step: str) -> None:
    """Show no progress."""
