"""Getting by without a cache that is read-only or full."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import gettempdir
from typing import TypeVar

from detrt.errors import MachineError
from detrt.files.full_disk import lack_of_room
from detrt.progress import Notice, Progress, silent

Result = TypeVar("Result")


def spare_cache(*, create: bool = False) -> Path | None:
    """Return this user's cache in the temporary folder, if it exists and nobody else can put a library in it."""
    with suppress(OSError):
        folder = Path(gettempdir(), f"detrt-cache-{os.geteuid()}")
        if create:
            folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o022:
            return folder
    return None


def with_any_cache(work: Callable[[Path], Result], usual: Path, progress: Progress = silent) -> Result:
    """Call `work` with the `usual` cache folder, and again with the spare one if it cannot write there."""
    failures: list[str] = []
    folder: Path | None = usual
    while folder:
        try:
            return work(folder)
        except Exception as error:
            if not (reason := why_unwritable(error)):
                raise
            failures.append(f"{folder} ({reason})")
        if folder := spare_cache(create=True) if len(failures) == 1 else None:
            progress(Notice(f"Using {folder} in place of the cache {failures[0]}"))
    raise MachineError(f"cannot write to the cache {' or '.join(failures)}: set XDG_CACHE_HOME to another folder")


def why_unwritable(error: BaseException) -> str | None:
    """Return the system's words if an error is about a file. One that is about the network names no file."""
    return lack_of_room(error) or (error.strerror if isinstance(error, OSError) and error.filename else None)
