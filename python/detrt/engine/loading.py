"""Finding out whether an engine can run on this machine, before TensorRT is asked to load it, and then loading it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from detrt.engine import manifest
from detrt.engine.manifest import Manifest
from detrt.engine.rebuild import rebuild_command
from detrt.errors import CrashError, InputError, MachineError
from detrt.options import EngineOptions
from detrt.progress import Progress
from detrt.shapes import BatchRange
from detrt.system.cuda_install import require_cuda_bindings
from detrt.system.machine import version_numbers
from detrt.system.plugin import require_plugin
from detrt.system.tensorrt_install import RTX_FIX, TITLES, Runtime, find_runtime, tensorrt_fix

if TYPE_CHECKING:
    from detrt.engine.execution import EngineWork
    from detrt.engine.session import Session

_SUFFIXES = (".engine", ".plan", ".trt")


@dataclass(frozen=True)
class Loadable:
    """An engine file, with all that it takes to load it on this machine."""

    path: Path
    runtime: Runtime
    plugin: Path | None = None
    """The plugin library to load before the engine."""
    host_code: bool = False
    """Whether TensorRT may run a library that the engine embeds."""
    rebuild: str | None = None
    """The command that builds the engine again for this machine."""

    def open(self, max_batch: int) -> "Session[EngineWork]":
        """Load the engine into this process, with buffers for batches of up to `max_batch`."""
        require_cuda_bindings()
        from detrt.engine.cuda import on_gpu
        from detrt.engine.execution import load_engine
        from detrt.engine.session import Session

        with on_gpu():
            try:
                work = load_engine(self.runtime.module, self.path, self.plugin, self.host_code)
            except CrashError as error:
                fix = f"\nBuild it on this machine: {self.rebuild}" if self.rebuild else ""
                raise CrashError(f"{error}{fix}") from error
            return Session(work, max_batch)


def is_engine(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES or (os.path.isfile(path) and os.path.isfile(f"{path}.reference.npz"))  # noqa: PTH113


def check_batch(path: Path, stored: Manifest, batch: int) -> None:
    """Refuse a batch size outside the engine's range, and say how to get an engine that takes it."""
    low, high = stored.batch.min, stored.batch.max
    if low <= batch <= high:
        return
    wider = rebuild_command(path, stored, BatchRange(min(low, batch), batch, max(high, batch)))
    is_dynamic = any(spec.free_batch for spec in stored.inputs.values())
    fix = (
        f"Build it for that batch: {wider}" if is_dynamic else "Export the model with a free batch, and build it again"
    )
    raise InputError(f"{path} takes a batch of {low if low == high else f'{low} to {high}'}, not {batch}. {fix}")


def mismatch(built: Runtime, here: Runtime) -> str | None:
    """Say why an engine from the runtime `built` cannot load `here`. TensorRT-RTX's engines suit several GPUs."""
    other_version = version_numbers(built.version)[:3] != version_numbers(here.version)[:3]
    other_gpu = built.gpu and here.gpu and built.gpu.architecture != here.gpu.architecture
    if other_version or built.module != here.module or (other_gpu and built.module == "tensorrt"):
        return f"it was built with {built}, and this machine has {here}"
    return None


def require_consent(path: Path, stored: Manifest, options: EngineOptions) -> None:
    """Refuse an engine that embeds a library, unless the user has allowed host code."""
    if stored.attention.embedded and not options.allow_host_code:
        raise InputError(
            f"{path} embeds a plugin library, which is code that runs on this machine: "
            "if you trust the file, pass --allow-host-code"
        )


def plugin_for(path: Path, stored: Manifest, options: EngineOptions, progress: Progress) -> Path | None:
    """Return the plugin library, if one must be loaded. The path in the manifest is never trusted."""
    if stored.attention.embedded or stored.attention.path != "plugin":
        return None
    try:
        return require_plugin(options.tensorrt_root, progress)
    except MachineError as error:
        raise type(error)(
            f"{path} needs detrt's plugin, which `detrt plugin build` cannot make yet: {error}\n"
            f"Or do without it: {rebuild_command(path, stored, stored.batch)} --attention portable"
        ) from error


def prepare(path: Path, stored: Manifest, options: EngineOptions, progress: Progress) -> Loadable:
    """Check that this machine can run the engine, and compile the plugin if it is needed."""
    require_consent(path, stored, options)
    module, rebuild = stored.runtime.module, rebuild_command(path, stored, stored.batch)
    runtime = find_runtime(module)
    if runtime is None or runtime.gpu is None:
        fix = RTX_FIX if module == "tensorrt_rtx" else tensorrt_fix()
        raise MachineError(
            f"running {path} needs {TITLES[module]} and a GPU that it supports, and this machine lacks "
            f"{'such a GPU' if runtime else f'{TITLES[module]} ({fix})'}.\n"
            f"  To build it on a machine with another GPU: {rebuild}\n"
            f"  To detect on the CPU, use {manifest.kept_files(path)[0]}"
        )
    if reason := mismatch(stored.runtime, runtime):
        raise MachineError(f"{path} does not load here: {reason}. Build it on this machine: {rebuild}")
    require_cuda_bindings()
    return Loadable(path, runtime, plugin_for(path, stored, options, progress), stored.attention.embedded, rebuild)
