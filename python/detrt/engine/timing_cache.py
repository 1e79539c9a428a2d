"""The file in which TensorRT's timings of its kernels are kept for the next build. No build depends on it."""

import os
import re
from pathlib import Path

from detrt.errors import InputError
from detrt.files import scratch_folder
from detrt.progress import Notice, Progress
from detrt.system.machine import cache_folder
from detrt.system.tensorrt_install import Runtime


def path_for(runtime: Runtime, folder: Path | None) -> Path:
    """Each version and GPU has its own file, since TensorRT refuses any other."""
    if folder and os.path.isfile(folder):  # noqa: PTH113 (Path raises where it may not look)
        raise InputError(f"{folder} cannot be the timing cache's folder: it is a file")
    return (folder or cache_folder() / "timing") / (re.sub(r"[^\w.]+", "-", str(runtime)) + ".cache")


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def save(timings: bytes, path: Path, progress: Progress) -> None:
    """The file is replaced whole, so a full disk or another build never leaves half of one."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(path.parent) as folder:
            (draft := folder / path.name).write_bytes(timings)
            draft.replace(path)
    except OSError as error:
        progress(Notice(f"Not saving the timing cache {path} ({error.strerror}), so the next build will be no quicker"))
