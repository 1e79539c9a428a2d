"""Naming files, and refusing oversized ones before they are read."""

import os
import stat
from pathlib import Path

from detrt.errors import InputError

MIB, GIB = 2**20, 2**30
MAX_SETTINGS_BYTES = 16 * MIB
"""This limits a configuration, a manifest or a list of classes."""


def readable(name: str | os.PathLike[str]) -> str:
    """Return a file's name as text that can be stored, whatever bytes it has."""
    return os.fsencode(name).decode(errors="replace")


def as_argument(path: Path) -> str:
    """Write a path so that no program takes it for an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def check_file(path: Path, limit: int) -> int:
    """Return the size of a plain file of at most `limit` bytes. Anything else is refused without being read."""
    try:
        found = path.stat()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if not stat.S_ISREG(found.st_mode):
        raise InputError(f"{path} is not a plain file")
    check_size(path, found.st_size, limit)
    return found.st_size


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{path} is too large: it holds {size / MIB:,.0f} MiB, and the limit is {limit / MIB:,.0f} MiB"
        )


def read_bytes(path: Path) -> bytes:
    """Read a settings file whose bytes must be kept as they are."""
    check_file(path, MAX_SETTINGS_BYTES)
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read_settings(path: Path, limit: int = MAX_SETTINGS_BYTES) -> str:
    check_file(path, limit)
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 text ({error})") from error
