"""What a command's report is made of. `layout` turns these blocks into lines."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

LABEL_WIDTH = 9
"""The text of each field starts in this column."""


@dataclass(frozen=True)
class Headline:
    """A leading word that stands out, such as a verdict, and the rest of its line."""

    word: str
    text: str
    colour: str | None = None


@dataclass(frozen=True)
class Field:
    """Text beside a label. Without a label, it continues the field above."""

    label: str
    text: str
    column: int = LABEL_WIDTH


@dataclass(frozen=True)
class Command:
    """A shell command, which stays correct when it is copied."""

    text: str
    indent: int = LABEL_WIDTH


@dataclass(frozen=True)
class Table:
    rows: Sequence[Sequence[str]]
    indent: int = 0


@dataclass(frozen=True)
class Detail:
    """A block that only `--verbose` shows."""

    block: "Block"


Block = str | Headline | Field | Command | Table | Detail
"""A string is a paragraph."""


def details(blocks: Iterable[Block]) -> Iterator[Block]:
    return map(Detail, blocks)


def fields(texts: Mapping[str, str]) -> Iterator[Field]:
    """Align the texts after the longest of their labels."""
    column = max(len(f"{label}: ") for label in texts)
    return (Field(label, text, column) for label, text in texts.items())
