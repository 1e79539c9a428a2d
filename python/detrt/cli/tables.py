"""Tables in the terminal."""

from collections.abc import Iterator, Sequence

from detrt.cli.wrapping import printable, width_of

_GAP = "  "
_SHORTEST_CUT_NAME = 40


def table(rows: Sequence[Sequence[str]], width: int | None = None) -> Iterator[str]:
    """Set the first column left, and the others right.

    To fit a `width`, long names in the first column are cut short. Columns that still do not fit continue in a further
    table, which repeats the names.
    """
    names, *columns = ([printable(cell) for cell in column] for column in zip(*rows, strict=True))
    columns = [_aligned(column, right=True) for column in columns]
    if width is not None:
        room = max(width - sum(width_of(_GAP + column[0]) for column in columns), _SHORTEST_CUT_NAME)
        names = [_cut(name, room) for name in names]
    lines = names = _aligned(names, right=False)
    for column in columns:
        if width is not None and lines is not names and width_of(lines[0] + _GAP + column[0]) > width:
            yield from (*map(str.rstrip, lines), "")
            lines = names
        lines = [line + _GAP + cell for line, cell in zip(lines, column, strict=True)]
    yield from map(str.rstrip, lines)


def _aligned(cells: Sequence[str], *, right: bool) -> list[str]:
    widest = max(map(width_of, cells))
    padded = ((cell, " " * (widest - width_of(cell))) for cell in cells)
    return [padding + cell if right else cell + padding for cell, padding in padded]


def _cut(name: str, room: int) -> str:
    if width_of(name) <= room:
        return name
    from rich.cells import set_cell_size

    return set_cell_size(name, room - len("...")) + "..."
