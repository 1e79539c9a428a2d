"""What the readers of detrt's stored JSON share: checking its version, and naming the field that is wrong."""

import reprlib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from detrt.errors import InputError, first_line


def stored_version(fields: Any, newest: int, path: Path) -> int:
    """Return the field `format`. A version that is too new is an `InputError`, and any other fault a `ValueError`."""
    if not isinstance(fields, dict) or "format" not in fields:
        raise ValueError("format is missing")
    version = fields["format"]
    if type(version) is not int or version < 1:
        raise ValueError(f"format cannot be {reprlib.repr(version)}")
    if version > newest:
        raise InputError(
            f"{path} was written by a newer detrt: upgrade to read it (its format is {version}, "
            f"and this release reads up to {newest})"
        )
    return version


def describe_damage(error: BaseException) -> str:
    """Say what is wrong with a stored file. The first line of pydantic's own message only counts the faults."""
    if not isinstance(error, ValidationError):
        return first_line(error)
    first, *others = error.errors()
    name = ".".join(map(str, first["loc"])) or "it"
    fault = "is missing" if first["type"] == "missing" else f"cannot be {reprlib.repr(first['input'])}: {first['msg']}"
    return f"{name} {fault}" + (f"; and {len(others)} more" if others else "")
