"""Working on many items: counting them as they pass, and an even sample."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from detrt.progress import Progress, Step

Item = TypeVar("Item")

_LEAST_SECONDS_APART, _MOST_SECONDS_APART = 0.5, 2.0


def counted(
    items: Iterable[Item], total: int | None, what: str, progress: Progress, unit: str | None = None
) -> Iterator[Item]:
    """Report each hundredth of the work, or more often if that is slow. With a `unit`, give the rate too."""
    progress(str(Step(what, 0, total)) if total else what)
    shown, shown_at, started = 0, time.monotonic(), None
    for done, item in enumerate(items, 1):
        now = time.monotonic()
        started = started or now  # The first item includes the time to warm up.
        yield item
        end = total if total and done <= total else None
        has_advanced = end is not None and 100 * done // end > 100 * shown // end
        if now - shown_at >= (_LEAST_SECONDS_APART if has_advanced else _MOST_SECONDS_APART):
            shown, shown_at = done, now
            rate = f"{(done - 1) / (now - started):.1f} {unit} a second" if unit and now > started else None
            progress(str(Step(what, done, end, rate)))


def spread(files: Sequence[Item], count: int) -> list[Item]:
    """Take files from all over a list, since neighbours are often frames of one video or pictures of one class."""
    count = min(count, len(files))
    return [files[number * len(files) // count] for number in range(count)]
