"""Refusing oversized inputs, and writing results so that a failure leaves earlier files as they were."""

from detrt.files.reading import (
    GIB,
    MAX_SETTINGS_BYTES,
    MIB,
    as_argument,
    check_file,
    check_size,
    read_bytes,
    read_settings,
    readable,
)
from detrt.files.scratch import scratch_folder, tidy
from detrt.files.staging import free_backup_name, staged, together

__all__ = [
    "GIB",
    "MAX_SETTINGS_BYTES",
    "MIB",
    "as_argument",
    "check_file",
    "check_size",
    "free_backup_name",
    "read_bytes",
    "read_settings",
    "readable",
    "scratch_folder",
    "staged",
    "tidy",
    "together",
]
