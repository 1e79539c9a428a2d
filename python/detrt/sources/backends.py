"""Opening a MODEL or an ENGINE for detection, in TensorRT, ONNX Runtime or PyTorch."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from detrt.conventions import Conventions, Preprocessing
from detrt.detection.backend import Backend
from detrt.detection.intake import Item
from detrt.detection.scaling import measure_scaling
from detrt.engine import loading, manifest
from detrt.engine.manifest import Manifest
from detrt.errors import InputError
from detrt.files import readable
from detrt.options import ModelOptions, RunOptions
from detrt.progress import Progress
from detrt.sources.conventions import refuse_built_in, require_calibrated_scaling, with_options
from detrt.sources.evidence.picture_shape import sizes_of
from detrt.sources.names import Model, is_onnx
from detrt.tensors import batch_input


class OpenModel(NamedTuple):
    backend: Backend
    conventions: Conventions
    assumed: list[str]


def open_backend(model: Model, options: RunOptions, examples: Sequence[Item], progress: Progress) -> OpenModel:
    """The `examples` may decide the scaling and the input's size. It is an error if a convention stays unknown."""
    stored = manifest.load(Path(model)) if loading.is_engine(Path(model)) else None
    opened = (
        _open_engine(Path(model), stored, options, progress)
        if stored
        else _open_model(model, options, examples, progress)
    )
    with ExitStack() as on_failure:
        on_failure.callback(opened.backend.close)
        conventions = measure_scaling(opened.backend, opened.conventions, examples, progress)
        conventions.require_known(f"detecting with {readable(model)}")
        if stored:
            _require_tried_scaling(Path(model), stored, conventions)
        on_failure.pop_all()
    return opened._replace(conventions=conventions)


def _open_model(model: Model, options: RunOptions, examples: Sequence[Item], progress: Progress) -> OpenModel:
    # These import onnx, which running an engine must not need.
    from detrt.parity.graph_runner import GraphRunner
    from detrt.sources.original import open_original

    original = open_original(model, options.model, {}, progress, pictures=sizes_of(examples))
    fixed = original.inputs[batch_input(original.inputs)].shape[0]
    if fixed and options.batch not in (None, fixed):
        raise InputError(f"{model} takes a batch of {fixed}, not {options.batch}: export it with a free batch")
    runner, resources = GraphRunner(original.network()) if is_onnx(model) else original.runner, ExitStack()
    backend = Backend.on_cpu(runner.name, original.inputs, runner.load(resources), options.batch)
    return OpenModel(replace(backend, close=resources.close), original.conventions, original.assumed)


def _open_engine(path: Path, stored: Manifest, options: RunOptions, progress: Progress) -> OpenModel:
    conventions = _engine_conventions(path, stored, options.model)
    batch = replace(stored.batch, opt=options.batch or stored.batch.opt)
    loading.check_batch(path, stored, batch.opt)
    engine = loading.prepare(path, stored, options.engine, progress)
    progress(f"Loading {path}")
    session = engine.open(batch.opt)
    from detrt.engine.backend import session_backend  # Late, since it needs CUDA's bindings.

    session.graphs = options.cuda_graphs
    backend = session_backend(session, str(engine.runtime), stored.inputs, batch)
    return OpenModel(backend, conventions, conventions.still_assumed(stored.source.assumed))


def _engine_conventions(path: Path, stored: Manifest, options: ModelOptions) -> Conventions:
    """Options may correct all that happens outside the engine."""
    outside = ["class_names", "bits", "resize", "resample", "antialias"]
    if not stored.end_to_end:
        outside += ["scaling", "mean", "std", "channels", "size_order", "scores", "background"]
        outside += ["outputs", "columns", "box_format", "box_frame"]
    refuse_built_in(path, options, outside)
    return with_options(stored.conventions(), options, stored.inputs)


def _require_tried_scaling(path: Path, stored: Manifest, conventions: Conventions) -> None:
    """Which tensors of an FP16 engine stay FP32 was chosen on pixels of some size. Larger ones could overflow."""

    def peak(pixels: Preprocessing) -> float:
        channels = zip(pixels.mean, pixels.std, strict=True)
        return max(abs(value * pixels.scale - mean) / std for mean, std in channels for value in (0, 255))

    require_calibrated_scaling(path, stored.quantization, stored.description, conventions)
    tried = stored.description.likely_scalings()
    if stored.float_precision == "fp16" and peak(conventions.preprocessing) > max(map(peak, tried)):
        raise InputError(f"{path} was built in FP16 for smaller pixel values: build it again with this scaling")
