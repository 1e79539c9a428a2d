"""The live display of progress: the current step, and below a counted one its bar and the time left."""

import time
from collections.abc import Iterator

from rich.console import RenderableType
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from detrt.cli.pace import Pace, clock
from detrt.cli.wrapping import printable

_BAR_WIDTH = 20


class LiveProgress:
    def __init__(self, pace: Pace) -> None:
        self._pace, self._spinner, self._started = pace, Spinner("dots"), time.monotonic()

    def __rich_console__(self, *_console_and_options: object) -> Iterator[RenderableType]:
        now, step = time.monotonic(), self._pace.step
        lead = Text.assemble(self._spinner.render(now), f" {clock(now - self._started)} ")  # type: ignore[arg-type]
        yield Text.assemble(lead, printable(step.title), no_wrap=True, overflow="ellipsis")
        if step.done is not None:
            row = Table.grid(padding=(0, 1))
            row.add_column(width=len(lead) - 1)
            row.add_column(width=_BAR_WIDTH)
            row.add_column(no_wrap=True)
            row.add_row("", ProgressBar(step.total, step.done, _BAR_WIDTH), Text(self._pace.describe(now)))
            yield row
