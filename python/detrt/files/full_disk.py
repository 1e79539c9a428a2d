"""Recognizing a write that failed for lack of room, and naming its path."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detrt.errors import DetrtError, MachineError

_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|File too large|File size limit exceeded", re.I)


def lack_of_room(error: BaseException | str) -> str | None:
    """Return the words with which an error or a log reports a full disk. Few libraries keep the error's number."""
    found = _NO_ROOM.search(str(error))
    return found[0] if found else None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Raise a `MachineError` that names `path` if the block runs out of room."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, DetrtError) and (reason := lack_of_room(error)):
            raise MachineError(f"cannot write {path}: {reason}") from error
        raise
