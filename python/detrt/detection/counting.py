"""Working on many items: a progress bar, and an even sample."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from detrt.progress import Progress

Item = TypeVar("Item")

_WIDTH = 20
_SECONDS_APART, _SECONDS_APART_WITHOUT_END = 0.5, 2.0


def counted(
    items: Iterable[Item], total: int | None, what: str, progress: Progress, unit: str | None = None
) -> Iterator[Item]:
    """Report at most each hundredth of the work, so that a log stays short. With a `unit`, give the rate too."""
    progress(what)
    shown, shown_at, started = 0, time.monotonic(), None
    for done, item in enumerate(items, 1):
        now = time.monotonic()
        started = started or now  # The first item includes the time to warm up.
        yield item
        if total and done <= total:
            is_due = 100 * done // total > 100 * shown // total and now - shown_at >= _SECONDS_APART
            state = f"[{'#' * (_WIDTH * done // total):-<{_WIDTH}}] {done} of {total}"
        else:
            is_due, state = now - shown_at >= _SECONDS_APART_WITHOUT_END, f"{done}"
        if is_due:
            shown, shown_at = done, now
            rate = f", {(done - 1) / (now - started):.1f} {unit} a second" if unit and now > started else ""
            progress(f"{what} {state}{rate}")


def spread(files: Sequence[Item], count: int) -> list[Item]:
    """Take files from all over a list, since neighbours are often frames of one video or pictures of one class."""
    count = min(count, len(files))
    return [files[number * len(files) // count] for number in range(count)]
