"""`detrt triton`."""

import os
import re
import shutil
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from detrt.engine import loading, manifest
from detrt.errors import InputError
from detrt.files import staged, tidy, together
from detrt.options import TritonOptions, validated
from detrt.progress import Progress, silent
from detrt.requirements import require_packages
from detrt.system.tensorrt_install import Runtime

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")


@dataclass(frozen=True)
class TritonModel:
    folder: Path
    max_batch: int | None
    """None where Triton cannot gather requests into batches."""
    built_with: Runtime
    command: str
    """What starts the server."""
    config: Literal["new", "kept", "changed"]
    """This says what happened to config.pbtxt. One that is kept is not written at all."""
    served_versions: list[int]
    """Triton loads these versions, under the configuration's version policy."""
    warnings: list[str]


def write_triton_model(
    engine: str | os.PathLike[str],
    repository: str | os.PathLike[str],
    options: TritonOptions | None = None,
    progress: Progress = silent,
) -> TritonModel:
    """Add an engine to a model repository, with its configuration, its manifest and any plugin that it needs.

    Edits to an existing configuration are kept. An engine that does not fit the model raises `InputError`.
    """
    options, engine = validated(options, TritonOptions), Path(engine)
    stored = manifest.load(engine)
    name = engine.stem.removesuffix(".rtx") if options.name is None else options.name
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a model in a URL: choose a --name of ASCII letters, digits and _.-")
    loading.require_consent(engine, stored, options.engine)
    require_packages("writing Triton's configuration", dict.fromkeys(["tritonclient", "grpc"], "tritonclient[grpc]"))
    from detrt.deploy import triton, triton_update

    folder, plugin = Path(repository, name), loading.plugin_for(engine, stored, options.engine, progress)
    _clear_killed_runs(folder)
    try:
        update = triton_update.plan_update(folder, stored, plugin, options)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or folder}: {error.strerror}") from error
    config_file, library = folder / triton.CONFIG, folder / triton.LIBRARY
    copies = [{update.plan: engine, manifest.path_beside(update.plan): manifest.path_beside(engine)}]
    copies += [{library: plugin}] if plugin and update.copies_library else []
    copies += [{update.backup: config_file}] if update.backup else []
    progress(f"Writing {folder}")
    with ExitStack() as outputs:  # Each file takes its place only once all are written, the configuration last.
        if not os.path.lexists(update.plan.parent):
            outputs.callback(_remove_if_empty, update.plan.parent)
        outputs.enter_context(together())
        if update.config_state != "kept":
            target = config_file.resolve() if config_file.is_symlink() else config_file
            draft = outputs.enter_context(staged([target])) / target.name
            draft.write_bytes(update.config.as_bytes())
            if update.config_state == "changed":
                shutil.copymode(target, draft)
        for group in copies:
            scratch = outputs.enter_context(staged(list(group), group.values()))
            for copy, source in group.items():
                shutil.copyfile(source, scratch / copy.name)
    return TritonModel(
        folder=folder,
        max_batch=update.max_batch or None,
        built_with=stored.runtime,
        command=triton.start_command(Path(repository), library if update.loads_library else None, update.host_code),
        config=update.config_state,
        served_versions=update.served,
        warnings=update.warnings,
    )


def _clear_killed_runs(folder: Path) -> None:
    tidy(folder)
    with suppress(OSError):
        for version_folder in filter(tidy, folder.glob("[0-9]*")):
            _remove_if_empty(version_folder)


def _remove_if_empty(version_folder: Path) -> None:
    """A failed write must leave no empty version, which Triton would try to serve in place of the earlier ones."""
    with suppress(OSError):
        version_folder.rmdir()
