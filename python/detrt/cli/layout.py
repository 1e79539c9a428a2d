"""Turning a report's blocks into lines. A terminal gets them wrapped and in colour, and a pipe whole and plain."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TextIO

import click

from detrt.cli.blocks import Block, Command, Detail, Field, Headline, Table
from detrt.cli.tables import table
from detrt.cli.wrapping import wrap, wrap_command

_USUAL_WIDTH = 80
_HANGING_INDENT = 2


def is_interactive(stream: TextIO) -> bool:
    """Tell whether the stream is a terminal that understands escape codes."""
    return stream.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


@dataclass(frozen=True)
class Layout:
    width: int | None = None
    colour: bool = False
    verbose: bool = False

    @classmethod
    def of(cls, stream: TextIO, verbose: bool = False) -> "Layout":
        if not stream.isatty():
            return cls(verbose=verbose)
        width = _USUAL_WIDTH
        with suppress(OSError):
            width = os.get_terminal_size(stream.fileno()).columns or width
        return cls(width, is_interactive(stream) and not os.environ.get("NO_COLOR"), verbose)

    def text(self, blocks: Iterable[Block]) -> str:
        return "\n".join(line for block in blocks for line in self._lines(block))

    def _lines(self, block: Block) -> Iterator[str]:
        match block:
            case Detail(hidden):
                yield from self._lines(hidden) if self.verbose else ()
            case Headline(word, text, colour):
                first, *others = wrap(f"{word} ", text, _HANGING_INDENT, self.width)
                yield first.replace(word, click.style(word, colour, bold=True), 1) if self.colour else first
                yield from others
            case Field(label, text, column):
                yield from wrap((f"{label}: " if label else "").ljust(column), text, column, self.width)
            case Command(text, indent):
                yield from wrap_command(text, indent, self.width)
            case Table(rows, indent):
                lines = table(rows, self.width and self.width - indent)
                yield from (line and " " * indent + line for line in lines)
            case str():
                text = block.lstrip(" ")
                indent = len(block) - len(text)
                yield from wrap(" " * indent, text, indent + _HANGING_INDENT, self.width)
