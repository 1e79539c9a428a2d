"""Renaming several finished files into their places, so that either all of them arrive or none does.

The renames are first listed in a journal in each scratch folder. If one fails, those before it are undone. If the
process is killed instead, the journal stays, and the next run does the renames that are left.
"""

import fcntl
import json
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

JOURNAL = "renames.json"


class Rename(NamedTuple):
    draft: Path
    """This lies in a subfolder of a scratch folder."""
    target: Path
    describes_others: bool = False
    """The earlier file is taken away before any rename, so that it never lies beside another run's files."""

    @property
    def scratch(self) -> Path:
        return self.draft.parents[1]

    @property
    def backup(self) -> Path:
        return self.scratch / "earlier" / self.target.name


def rename_all(renames: Sequence[Rename]) -> None:
    journals = {rename.scratch / JOURNAL for rename in renames} if len(renames) > 1 else set()
    with _locked_folders(renames), _signals_held_back():
        try:
            for journal in journals:
                _write_journal(journal, renames)
            for rename in renames if journals else ():
                _back_up(rename)
            for rename in renames:
                rename.draft.replace(rename.target)
        except BaseException:
            if journals:
                _undo(renames)  # If this fails too, the journals stay for the next run.
            _remove(journals)
            raise
        _remove(journals)


def finish_renames(journal: Path) -> None:
    """Do the renames that a killed run left undone. A file that has been changed since then is not replaced."""
    try:
        earlier = {
            Rename((journal.parent / draft).resolve(), Path(os.path.normpath(journal.parent / target))): stamp
            for draft, target, stamp in json.loads(journal.read_bytes())
        }
    except (FileNotFoundError, ValueError):  # The run was killed before it had listed any rename.
        return
    with _locked_folders(list(earlier)), _signals_held_back():
        if any(not rename.draft.exists() and _stamp(rename.target) == stamp for rename, stamp in earlier.items()):
            return  # A draft was cleared away without having arrived, so the renames had not begun or were undone.
        for rename, stamp in earlier.items():
            if rename.draft.exists() and _stamp(rename.target) in (stamp, None):
                rename.draft.replace(rename.target)


def _write_journal(journal: Path, renames: Sequence[Rename]) -> None:
    """The paths are relative, since the next run may see the folder under another name, as a container does."""
    entries = [
        [*(os.path.relpath(path, journal.parent) for path in (rename.draft, rename.target)), _stamp(rename.target)]
        for rename in renames
    ]
    with journal.open("w") as file:
        json.dump(entries, file)
        file.flush()
        os.fsync(file.fileno())


def _stamp(path: Path) -> list[int] | None:
    """Return what tells one version of a file from another, or None if there is no file."""
    try:
        found = path.lstat()
    except FileNotFoundError:
        return None
    return [found.st_size, found.st_mtime_ns]


def _back_up(rename: Rename) -> None:
    """A hard link keeps the earlier file in its place meanwhile. Where none can be made, the file is moved."""
    if not os.path.lexists(rename.target):
        return
    rename.backup.parent.mkdir(exist_ok=True)
    if not rename.describes_others:
        with suppress(OSError):
            os.link(rename.target, rename.backup, follow_symlinks=False)
            return
    rename.target.replace(rename.backup)


def _undo(renames: Sequence[Rename]) -> None:
    for rename in reversed(renames):
        if not rename.draft.exists():
            rename.target.replace(rename.draft)
    for rename in renames:
        if os.path.lexists(rename.backup):
            rename.backup.replace(rename.target)


def _remove(journals: set[Path]) -> None:
    for journal in journals:
        journal.unlink(missing_ok=True)


@contextmanager
def _locked_folders(renames: Sequence[Rename]) -> Iterator[None]:
    """Keep other runs from renaming into the same folders. All runs lock them in one order, so none waits forever."""
    with ExitStack() as locks:
        for folder in sorted({rename.target.parent for rename in renames}):
            with suppress(OSError):  # NFS cannot lock a folder.
                locks.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def _signals_held_back() -> Iterator[None]:
    """Act on Ctrl-C, a request to stop, or a closed terminal only once the block has ended."""
    received: list[int] = []
    try:
        with ExitStack() as restoring:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                # None stands for a handler that was not set from Python, which could not be put back.
                if (handler := signal.getsignal(number)) is not None:
                    with suppress(ValueError):  # Only the main thread can set a handler, or be interrupted by one.
                        signal.signal(number, lambda caught, _frame: received.append(caught))
                        restoring.callback(signal.signal, number, handler)
            yield
    finally:
        for caught in received:
            signal.raise_signal(caught)
