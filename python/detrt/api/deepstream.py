"""`detrt deepstream`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from detrt.building.forms import Form
from detrt.building.steps import BuildResult, build_checked_engine
from detrt.conventions import Conventions
from detrt.deploy import deepstream_app, deepstream_folder, deepstream_nvinfer
from detrt.deploy.deepstream_app import APP_CONFIG, AppSettings
from detrt.deploy.deepstream_keys import is_one_line
from detrt.deploy.deepstream_labels import LABELS, Labels, labels_of
from detrt.deploy.deepstream_nvinfer import ENGINE, INFER_CONFIG
from detrt.deploy.deepstream_sources import SAMPLE, read_sources
from detrt.engine.manifest import Manifest
from detrt.errors import InputError, out_of_memory_is_named
from detrt.files import tidy, together
from detrt.graph.passes.processing.forms import require_deepstream_resize, suit_deepstream
from detrt.options import BuildOptions, DeepStreamOptions, DetectOptions, of_kind, validated
from detrt.progress import Progress, silent
from detrt.shapes import MAX_BATCH
from detrt.sources.names import Model, is_onnx
from detrt.sources.original import open_original
from detrt.system.machine import version_numbers
from detrt.tensors import require_image, smallest_batch

_FORM = Form("DeepStream", suit_deepstream)
_DEEPSTREAM_TENSORRT = 10
"""DeepStream 7.1 to 9.2 all come with this major version."""


@dataclass(frozen=True)
class DeepStreamFolder:
    folder: Path
    build: BuildResult
    infer_config: Path
    labels: Path
    app_config: Path
    kept_app_config: bool
    """No source was named and the folder had deepstream-app's configuration already, so that was left as it is."""
    source_count: int
    threshold: float
    saved_edits: dict[str, Path]
    """These files had been edited. Each was copied to this path before it was written again."""
    command: str
    """This starts deepstream-app."""
    warnings: list[str]


class _Plan(NamedTuple):
    build: BuildOptions
    labels: Labels
    assumed: list[str]
    """These settings of the model were assumed. Once the plan gives it a shape, the build takes the size as stated."""


@out_of_memory_is_named
@together()
def build_for_deepstream(
    model: Model,
    folder: str | os.PathLike[str],
    options: DeepStreamOptions | None = None,
    progress: Progress = silent,
) -> DeepStreamFolder:
    """Build and check an engine that DeepStream's own parser reads, and write the files that run it.

    A failed check raises `ParityError`, and then no file is written or changed.
    """
    options, folder = _usable_options(options), Path(folder)
    tidy(folder)
    sources, texts = read_sources(options.sources), _existing_texts(folder)
    kept_app = None if sources else texts.get(APP_CONFIG)
    if kept_app is not None and (options.display or options.source_size):
        raise InputError(
            f"without --source, {folder / APP_CONFIG} stays as it is, so --display and --source-size cannot be used: "
            "name the sources again, or edit that file"
        )
    sources = sources or [SAMPLE]
    count = len(sources) if kept_app is None else deepstream_app.read_settings(kept_app).source_count
    plan = _plan_build(model, options, count, progress)
    built = build_checked_engine(model, folder / ENGINE, plan.build, _FORM, progress)

    manifest, library = built.manifest, built.manifest.attention.plugin_library
    pads = manifest.description.preprocessing.resize == "pad"
    new_app = deepstream_app.app_config(sources, options.source_size, keeps_aspect=pads, display=options.display)
    app = deepstream_app.read_settings(new_app if kept_app is None else kept_app)
    thresholds = options.threshold, deepstream_nvinfer.read_threshold(texts.get(INFER_CONFIG, ""))
    threshold = next((value for value in thresholds if value is not None), DetectOptions().threshold)
    keeps_labels = deepstream_folder.was_edited(folder, LABELS) and plan.labels.gives_way_to(texts[LABELS])
    files = {} if keeps_labels else {LABELS: plan.labels.as_text()}
    files[INFER_CONFIG] = deepstream_nvinfer.infer_config(manifest, plan.labels, threshold, app.frame_size)
    progress(f"Writing {folder}")
    saved = deepstream_folder.write_files(folder, files | ({APP_CONFIG: new_app} if kept_app is None else {}), library)
    return DeepStreamFolder(
        folder=folder,
        build=built,
        infer_config=folder / INFER_CONFIG,
        labels=folder / LABELS,
        app_config=folder / APP_CONFIG,
        kept_app_config=kept_app is not None,
        source_count=count,
        threshold=threshold,
        saved_edits=saved,
        command=deepstream_app.start_command(folder, library, count),
        warnings=list(_warnings(manifest, plan, app, keeps_labels=keeps_labels)),
    )


def _usable_options(options: DeepStreamOptions | None) -> DeepStreamOptions:
    """The sources are checked here, because the usual message about a bad value would repeat their passwords."""
    options = of_kind(options, DeepStreamOptions)
    given: Any = options.sources
    sources = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(source, str | os.PathLike) for source in sources):
        raise InputError("sources must be a list of strings or paths")
    if len(sources) > MAX_BATCH:
        raise InputError(f"deepstream-app takes at most {MAX_BATCH} sources, not {len(sources)}")
    options = replace(
        validated(replace(options, sources=()), DeepStreamOptions), sources=tuple(map(os.fsdecode, sources))
    )
    for name in ("frames", "bgr", "end_to_end", "embed_plugin"):
        if getattr(options.build, name):
            raise InputError(f"{name} cannot be used: DeepStream takes one float input, and no code in an engine")
    return options


def _existing_texts(folder: Path) -> dict[str, str]:
    """Read the text files that the folder has, and refuse a folder that cannot be used."""
    if not is_one_line(path := str(folder.absolute())):
        raise InputError(
            f"no command could be printed for {path!r}: it has a control character or bytes that are not UTF-8"
        )
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} exists and is not a folder: name a folder to write")
    contents = {name: deepstream_folder.existing_bytes(folder / name) for name in (LABELS, INFER_CONFIG, APP_CONFIG)}
    return {name: content.decode(errors="replace") for name, content in contents.items() if content is not None}


def _plan_build(model: Model, options: DeepStreamOptions, source_count: int, progress: Progress) -> _Plan:
    """Look at the model, to refuse what DeepStream cannot take before any long step, and to set the batch range."""
    build = options.build
    shapes = build.min_shapes | build.max_shapes | build.opt_shapes
    if shapes and options.batch:
        raise InputError("--batch cannot be used with shapes, which set the batch themselves")
    original = open_original(model, build.model, shapes, progress, build.check.images)
    name, _ = require_image(original.inputs, _FORM.name)
    labels = _usable_labels(original.conventions)
    require_deepstream_resize(original.conventions.preprocessing, original.inputs)
    image, batch = original.inputs[name], options.batch or min(source_count, MAX_BATCH)
    if not image.free_batch and options.batch not in (None, fixed := smallest_batch(original.inputs)):
        raise InputError(f"--batch cannot be {options.batch}: the model's batch is fixed at {fixed}")
    if shapes or not image.free_batch or batch <= 1:
        return _Plan(build, labels, original.assumed)
    if is_onnx(model):
        # This refuses a batch that is only named as free. Given a shape, the build would fix the batch at that size.
        _ = original.network().shapes
    return _Plan(replace(build, max_shapes={name: image.at_batch(batch)}), labels, original.assumed)


def _usable_labels(conventions: Conventions) -> Labels:
    _FORM.is_needed_by(conventions)  # This refuses a file that has another form already.
    if conventions.is_unknown("signature"):  # The classes are unknown too then, but this is what the user must fix.
        conventions.require_known(_FORM.name)
    return labels_of(conventions)


def _warnings(manifest: Manifest, plan: _Plan, app: AppSettings, *, keeps_labels: bool) -> Iterator[str]:
    conventions, runtime, labels = manifest.description, manifest.runtime, plan.labels
    unrecorded = [line for line in conventions.still_assumed(plan.assumed) if line not in manifest.source.assumed]
    yield from (f"the model does not say, so this was assumed: {setting}" for setting in unrecorded)
    if keeps_labels:
        yield f"the model has no class names, so your edited {LABELS} was kept."
    elif not conventions.class_names:
        ids = f"the model has no class names, so {LABELS} has the ids from 0 to {len(labels.names) - 1}"
        dropped = ", and DeepStream drops any higher one" if labels.may_lack_ids else ""
        yield f"{ids}{dropped}. Give --class-names."
    if not app.source_count:
        yield f"{APP_CONFIG} enables no source. Give --source."
    if app.source_count > manifest.batch.max:
        yield f"the engine takes batches of up to {manifest.batch.max}, so the {app.source_count} sources take turns."
    if conventions.preprocessing.resize == "pad" and not app.keeps_aspect:
        yield f"the model keeps an image's aspect, so set enable-padding=1 under [streammux] in {APP_CONFIG}."
    if runtime.module == "tensorrt" and version_numbers(runtime.version)[0] != _DEEPSTREAM_TENSORRT:
        yield (
            f"DeepStream 7.1 to 9.2 come with TensorRT {_DEEPSTREAM_TENSORRT}, and cannot load this engine. "
            "Build it where DeepStream is installed, with that TensorRT's Python package."
        )
