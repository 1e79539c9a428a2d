"""The files that `build` writes, and what it reads from an earlier build's."""

import os
from pathlib import Path

from detrt.engine import manifest
from detrt.errors import InputError
from detrt.files import read_settings
from detrt.graph.report import Report
from detrt.system.tensorrt_install import Runtime

_KEPT_SUFFIX = ".swapped.onnx"


def default_engine_name(model: Path, runtime: Runtime) -> Path:
    """Name an engine in the current folder. TensorRT-RTX's are marked, since ordinary TensorRT cannot load them."""
    path = model.resolve()
    stem = path.stem if path.is_file() else path.name
    stem = stem.removesuffix(".swapped").removesuffix(".engine").removesuffix(".rtx")
    return Path(stem + (".rtx.engine" if runtime.is_rtx else ".engine"))


def files_to_keep(engine: Path, model: Path, reference: Path | None) -> list[Path]:
    """List which of the graph and the reference data to write. Building again from the kept ones leaves them alone."""
    _check_engine_name(engine)
    graph, data = manifest.kept_files(engine)
    has_graph = graph.resolve() == model.resolve()
    has_data = (has_graph and data.exists()) or (reference is not None and reference.resolve() == data.resolve())
    return [path for path, present in ((graph, has_graph), (data, has_data)) if not present]


def _check_engine_name(engine: Path) -> None:
    """The manifest's name is implied, so a file of that name that is no manifest was not meant to be replaced."""
    if engine.suffix.lower() in (".onnx", ".npz", ".json"):
        raise InputError(f"{engine} would not be taken for an engine: give it another suffix, such as .engine")
    if os.path.isfile(beside := Path(f"{engine}.json")) and "engine_sha256" not in read_settings(beside):  # noqa: PTH113
        raise InputError(f"{beside} is not a manifest, and the engine's would replace it: name another output")


def _engine_of(model: Path) -> Path | None:
    """Return the engine beside which `build` kept this graph, if its name says that it is a kept one."""
    return Path(str(model).removesuffix(_KEPT_SUFFIX)) if model.name.endswith(_KEPT_SUFFIX) else None


def kept_reference(model: Path) -> Path | None:
    """Return the reference data that was kept with a graph."""
    engine = _engine_of(model)
    return data if engine and (data := manifest.kept_files(engine)[1]).is_file() else None


def earlier_report(model: Path) -> Report | None:
    """Recover the report of a kept graph from the manifest beside it. A graph that 0.1.0 kept has none of its own."""
    engine = _engine_of(model)
    try:
        earlier = manifest.read(Path(f"{engine}.json")) if engine else None
    except InputError:  # The manifest was not copied with the graph, or is damaged and is about to be replaced.
        return None
    if earlier is None:
        return None
    counts = {
        words: int(times) for times, _, words in (line.partition(" ") for line in earlier.rewrites) if times.isdecimal()
    }
    return Report(earlier.source, counts, earlier.refusals)
