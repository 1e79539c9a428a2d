"""Deciding what adding an engine changes in a model's folder, or why it is refused. Nothing here writes a file."""

import filecmp
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from detrt.deploy import triton, triton_changes, triton_fit, triton_text, triton_versions
from detrt.deploy.triton import CONFIG, LIBRARY
from detrt.deploy.triton_text import ConfigText
from detrt.deploy.triton_versions import Version
from detrt.engine.manifest import Manifest
from detrt.errors import InputError
from detrt.files import free_backup_name
from detrt.options import TritonOptions


@dataclass(frozen=True)
class Update:
    plan: Path
    config: ConfigText
    config_state: Literal["new", "kept", "changed"]
    backup: Path | None
    """The existing configuration is saved here, if values that the user may have written are replaced."""
    copies_library: bool
    loads_library: bool
    """This and `host_code` hold for the model as a whole, since one server loads all of its versions."""
    host_code: bool
    max_batch: int
    served: list[int]
    warnings: list[str]


def plan_update(folder: Path, stored: Manifest, library: Path | None, options: TritonOptions) -> Update:
    """Plan to add the engine that `stored` describes, which needs `library` if there is one."""
    existing = triton_text.read(folder / CONFIG) if os.path.lexists(folder / CONFIG) else None
    config = existing.config if existing else triton.new_config(folder.name, stored)
    number = options.version or 1
    new = Version(number, folder / str(number) / triton.plan_name(config, stored), stored)
    versions = triton_versions.find_versions(folder, config)
    replaced = next((version for version in versions if version.plan == new.plan), None)
    others = [version for version in versions if version is not replaced]
    is_another_engine = replaced and not (replaced.manifest and replaced.manifest.engine_sha256 == stored.engine_sha256)
    if others and is_another_engine and options.version is None:
        unused = max(version.number for version in versions) + 1
        raise InputError(f"{folder} has several versions: add one with --version {unused}, or name one to replace")

    backup, warnings = None, []
    if existing is None:
        config = triton.new_config(folder.name, stored, [other.manifest for other in others if other.manifest])
    elif replaced and not others:
        config, repaired = _follow_engine(folder.name, existing, replaced, stored)
        if repaired:
            backup = free_backup_name(folder / CONFIG)
            warnings.append(f"{CONFIG} was changed to fit, and saved first as {backup.name}: {'; '.join(repaired)}")
    if replaced and replaced.manifest and not others:
        changes = triton_versions.client_differences(stored, replaced.manifest, "the one that it replaces", config)
        warnings += [change.text for change in changes]

    differences = [
        difference
        for other in others
        if other.manifest
        for difference in triton_versions.differences(stored, other.manifest, f"version {other.number}", config)
    ]
    copies_library = library is not None and not _is_same_file(library, folder / LIBRARY)
    misfits = list(triton_fit.misfits(folder.name, config, stored))
    misfits += [difference.text for difference in differences if difference.is_misfit]
    misfits += _folder_misfits(folder, others, existing is not None, copies_library)
    if existing is None and not misfits:
        misfits += _new_config_misfits(folder.name, config, others)
    if misfits:
        fix = f"Give the engine another --name, or first correct {CONFIG} or remove the versions that conflict."
        lines = "".join(f"\n  {misfit}" for misfit in misfits)
        raise InputError(f"the engine does not fit {folder}, so nothing was changed:{lines}\n{fix}")

    config = triton_changes.with_options(config, stored, options)
    written = _as_written(existing, config)
    served = triton_versions.served(config, {new.number, *triton_versions.version_folders(folder)})
    has_library = library is not None or (folder / LIBRARY).is_file()
    warnings += [difference.text for difference in differences]
    warnings += _config_warnings(written, stored, new.number, served)
    warnings += _version_warnings(others, has_library, stored.attention.embedded)
    if copies_library and versions:
        warnings.append(f"a running server must be restarted to load the new {LIBRARY}")
    return Update(
        plan=new.plan,
        config=written,
        config_state="new" if existing is None else "kept" if written.text == existing.text else "changed",
        backup=backup,
        copies_library=copies_library,
        loads_library=has_library and any(v.needs_library or not v.manifest for v in [new, *others]),
        host_code=any(v.manifest and v.manifest.attention.embedded for v in [new, *others]),
        max_batch=triton_fit.max_batch(config, stored),
        served=served,
        warnings=warnings,
    )


def _follow_engine(name: str, existing: ConfigText, replaced: Version, stored: Manifest) -> tuple[Any, list[str]]:
    """Return the configuration for an engine that replaces the only version, and what did not fit an edited one."""
    if replaced.manifest and (fresh := triton_changes.regenerated(name, existing, replaced.manifest, stored)):
        return fresh, []
    if misfits := list(triton_fit.misfits(name, existing.config, stored)):
        return triton_changes.refitted(existing.config, stored), misfits
    return existing.config, []


def _as_written(existing: ConfigText | None, config: Any) -> ConfigText:
    """A text that is just as protobuf prints it has no layout and no comments to keep."""
    if existing is None or existing.text == triton_text.as_text(existing.config):
        return triton_text.parse(triton_text.as_text(config))
    return triton_text.edited(existing, config)


def _is_same_file(source: Path, copy: Path) -> bool:
    return copy.is_file() and filecmp.cmp(source, copy, shallow=False)


def _folder_misfits(folder: Path, others: list[Version], has_config: bool, copies_library: bool) -> Iterator[str]:
    unknown = [other for other in others if not other.manifest]
    if unknown and not has_config:
        yield f"version {unknown[0].number} has no manifest and there is no {CONFIG}, so a new one might not fit it"
    users = [other for other in others if other.needs_library] or unknown
    if users and copies_library and (folder / LIBRARY).exists():
        yield (
            f"the engine's plugin library would replace another build, which version {users[0].number} "
            f"{'needs' if users[0].manifest else 'may need'} (to give every version the new one, delete {LIBRARY})"
        )


def _new_config_misfits(name: str, config: Any, others: list[Version]) -> Iterator[str]:
    for other in others:
        for misfit in triton_fit.misfits(name, config, other.manifest) if other.manifest else ():
            yield f"a new {CONFIG} would not fit version {other.number}: {misfit}"


def _config_warnings(written: ConfigText, stored: Manifest, version: int, served: list[int]) -> Iterator[str]:
    if version not in served:
        rule = f"the version_policy in {CONFIG}" if written.config.HasField("version_policy") else "its default policy"
        selected = ", ".join(map(str, served)) or "none"
        yield f"Triton will not serve version {version}: {rule} selects {selected}"
    limit = triton.batch_limit(stored)
    if (allowed := triton_fit.max_batch(written.config, stored)) < limit > 1:
        yield f"the engine takes batches of up to {limit}, and max_batch_size is {allowed}"
    if written.unknown_fields:
        names = ", ".join(written.unknown_fields)
        yield f"{CONFIG} has fields that tritonclient does not know, which were kept unchecked: {names}"
    if written.text.startswith(triton_text.BOM):
        yield f"{CONFIG} starts with a byte order mark, which Triton's parser refuses: save it without one"


def _version_warnings(others: list[Version], has_library: bool, has_consent: bool) -> Iterator[str]:
    for other in others:
        if other.manifest is None:
            yield f"version {other.number} has no manifest that describes its {other.plan.name}, so it was not compared"
        elif other.needs_library and not has_library:
            yield f"version {other.number} needs {LIBRARY}, which is not in the model's folder or in the command"
        elif other.manifest.attention.embedded and not has_consent:
            yield f"version {other.number} embeds a plugin library, so the command lets Triton run code from engines"
