"""Folders for unfinished files, and clearing those that killed runs left.

A run holds a lock on a file in its folder, and the system releases the lock however the run ends. So a folder with
that file is detrt's, and is a leftover if the file can be locked.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from detrt.files.renames import JOURNAL, finish_renames

_PREFIX, _LOCK = ".detrt-", "detrt-scratch.lock"
_MANY_FILES = 1000
_tidied_large_folders: set[Path] = set()
"""Listing these again for each of many saved pictures would take longer than saving them."""


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield an empty folder under `parent`, which is removed afterwards, or by the next run if this one is killed."""
    if parent not in _tidied_large_folders:
        tidy(parent)
    scratch = Path(mkdtemp(prefix=_PREFIX, dir=parent.resolve()))
    try:
        with (scratch / "unlocked").open("wb") as lock:
            # The file gets its name once it is locked. Where nothing can be locked, no run clears the folder.
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
                os.rename(lock.name, scratch / _LOCK)  # noqa: PTH104
            (scratch / "drafts").mkdir()
            yield scratch / "drafts"
    finally:
        if not (scratch / JOURNAL).exists():
            _remove(scratch)


def tidy(folder: Path) -> bool:
    """Finish the renames of this user's killed runs in `folder`, and remove their scratch folders.

    Return whether there were any. What cannot be cleared is left for a later run.
    """
    try:
        names = os.listdir(folder)  # noqa: PTH208 (a Path for each of many files is slow)
    except (OSError, ValueError):
        return False
    if len(names) > _MANY_FILES:
        _tidied_large_folders.add(folder)
    cleared = [name for name in names if name.startswith(_PREFIX) and _clear_if_left_over(folder.resolve() / name)]
    return bool(cleared)


def _clear_if_left_over(scratch: Path) -> bool:
    try:
        if scratch.is_symlink() or scratch.stat().st_uid != os.geteuid():
            return False
        with (scratch / _LOCK).open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            finish_renames(scratch / JOURNAL)
            _remove(scratch)
    except OSError:
        return False
    return True


def _remove(scratch: Path) -> None:
    """The drafts go before the lock's file, so that a folder that is only half removed is still known as detrt's."""
    shutil.rmtree(scratch / "drafts", ignore_errors=True)
    shutil.rmtree(scratch, ignore_errors=True)
