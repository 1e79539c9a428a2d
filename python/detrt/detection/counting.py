"""Working on many items: a progress bar, and an even sample."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from detrt.progress import Progress

Item = TypeVar("Item")

_WIDTH = 20
_SECONDS_APART = 0.5


def counted(items: Iterable[Item], total: int, what: str, progress: Progress) -> Iterator[Item]:
    """Reports at most once for each hundredth of the work, so that a log stays short."""
    progress(what)
    shown, shown_at = 0, time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (percent := 100 * done // total) > shown and time.monotonic() - shown_at >= _SECONDS_APART:
            shown, shown_at = percent, time.monotonic()
            progress(f"{what} [{'#' * (_WIDTH * done // total):-<{_WIDTH}}] {done} of {total}")


def spread(files: Sequence[Item], count: int) -> list[Item]:
    """Take files from all over a list, since neighbours are often frames of one video or pictures of one class."""
    count = min(count, len(files))
    return [files[number * len(files) // count] for number in range(count)]
