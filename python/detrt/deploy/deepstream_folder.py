"""Writing DeepStream's text files into their folder, without losing an edit or exposing a password."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from detrt.errors import InputError
from detrt.files import free_backup_name, read_bytes, staged
from detrt.urls import may_hold_secret

CHECKSUMS = ".detrt-checksums.json"
"""This has the SHA-256 of each text file as detrt last wrote it, which shows whether it has been edited."""


def existing_bytes(path: Path) -> bytes | None:
    """Return what a file holds, or None if there is none. What could not be copied before it is replaced is refused."""
    if not os.path.exists(path):  # noqa: PTH110 (Path raises on long names)
        return None
    return read_bytes(path)


def was_edited(folder: Path, name: str) -> bool:
    """Tell whether the folder has this file, and it is not as detrt last wrote it."""
    return _is_edited(existing_bytes(folder / name), _read_checksums(folder).get(name))


def write_files(folder: Path, texts: Mapping[str, str], library: Path | None) -> dict[str, Path]:
    """Write the texts under their names, and copy the library. Return where each edited file was saved first."""
    checksums = _read_checksums(folder)
    contents: dict[Path, bytes] = {}
    saved: dict[str, Path] = {}
    for name, text in texts.items():
        old, new = existing_bytes(folder / name), text.encode()
        if old != new and _is_edited(old, checksums.get(name)):
            saved[name] = free_backup_name(folder / name)
            contents[saved[name]] = old or b""
        contents[folder / name], checksums[name] = new, _sha256(new)
    contents[folder / CHECKSUMS] = json.dumps(checksums, indent=2).encode()
    original_of = {copy: folder / name for name, copy in saved.items()}
    with staged([*([folder / library.name] if library else []), *contents]) as scratch:
        if library:
            shutil.copyfile(library, scratch / library.name)
        for path, content in contents.items():
            (draft := scratch / path.name).write_bytes(content)
            if (original := original_of.get(path, path)).exists():
                shutil.copymode(original, draft)
            # A checksum would let others test their guesses at a password.
            if may_hold_secret(content) or path.name == CHECKSUMS:
                draft.chmod(0o600)
    return saved


def _is_edited(content: bytes | None, checksum: object) -> bool:
    return content is not None and _sha256(content) != checksum


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_checksums(folder: Path) -> dict[str, object]:
    """Without checksums that can be read, every file that is about to change counts as edited."""
    try:
        checksums = json.loads(existing_bytes(folder / CHECKSUMS) or b"{}")
    except (InputError, ValueError):
        return {}
    return checksums if isinstance(checksums, dict) else {}
