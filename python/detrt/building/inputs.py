"""Opening all that a build starts from, and refusing what cannot work before any long step begins."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from detrt.building.forms import Form
from detrt.conventions import PIXEL_SETTINGS
from detrt.engine import build_files, manifest
from detrt.errors import InputError
from detrt.files import tidy
from detrt.graph.network import Network
from detrt.graph.report import Quantization, Source
from detrt.input_shapes import batch_range
from detrt.options import BuildOptions, ModelOptions
from detrt.parity import reference_file
from detrt.parity.check import Standard
from detrt.parity.image_split import ImageSplit
from detrt.parity.reference import Reference
from detrt.progress import Notice, Progress
from detrt.shapes import MAX_ELEMENTS, BatchRange, Shape
from detrt.sources.names import Model
from detrt.sources.original import Original, open_original


@dataclass(frozen=True)
class BuildInputs:
    original: Original
    batch: BatchRange
    form: Form | None
    split: ImageSplit | None
    """This parts the images for INT8's calibration."""
    reference_path: Path | None
    reference: Reference | None
    """This is an earlier build's data, to check against in place of the original."""
    is_corrected: bool
    """Whether the conventions differ from those in an earlier build's files."""

    def network(self) -> Network:
        """A graph that an earlier build kept still names that build's source, and any other is its own source."""
        network, weights = self.original.network(), self.original.files[0]
        if network.report.source is None:
            network.report = build_files.earlier_report(weights) or network.report
        if network.report.source is None:
            network.report.source = Source(self.original.name, manifest.sha256(weights), self.original.assumed)
        return network

    def standard(self, options: BuildOptions, quantization: Quantization | None, progress: Progress) -> Standard:
        """The `quantization` is an earlier build's, whose budget still holds unless the options set another."""
        original, max_loss = self.original, options.check.max_loss
        if self.reference is None:
            return original.standard(options.check, progress, self.split, self.form.frames if self.form else None)
        if max_loss is None and quantization and quantization.layers:
            max_loss = quantization.loss.limit_without_annotations
        return Standard(self.reference, None if original.is_compiled else original.network, None, max_loss)


def open_inputs(model: Model, options: BuildOptions, form: Form | None, progress: Progress) -> BuildInputs:
    if options.embed_plugin and options.attention == "portable":
        raise InputError("--embed-plugin cannot be used with --attention portable, which has no plugin")
    tidy(Path(model).parent)  # A kept graph and its reference data must be of one build.
    original, batch = _open_at_shapes(model, options, form, progress)
    form = form if form and form.is_needed_by(original.conventions) else None
    saved = options.reference or _kept_reference(Path(model), original)
    reference = reference_file.load(saved, options.check) if saved else None
    if reference and reference.conventions.frames != original.conventions.frames:
        raise InputError(f"{saved} and {model} do not take the same frames: use the two files that one build kept")
    split = None
    if options.precision == "int8":
        if reference and not original.is_quantized:
            raise InputError(
                f"{model} is not quantized, and reference data cannot calibrate it: "
                "start from the original model, with --images"
            )
        original, split = original.ready_to_calibrate(options.check, progress)
    needs_scaling = bool(form or options.check.annotations)
    original = original.with_measured_scaling(options.check.images, progress, is_needed=needs_scaling)
    if form:
        original.conventions.require_known(form.name)
    is_corrected = replace(options.model, size=None) != ModelOptions()
    if reference:
        is_corrected |= reference.conventions.signature != original.conventions.signature
        # An engine that scales the pixels itself can only be checked on data that was scaled in the same way.
        reference.require_conventions(original.conventions, () if form else ("unknown", "option"))
        recorded, wanted = reference.conventions.of_model(), original.conventions.of_model()
        if any(recorded.value_of(name) != wanted.value_of(name) for name in PIXEL_SETTINGS):
            progress(Notice(f"The check runs on the inputs in {saved}, which keep their earlier pre-processing"))
        reference = reference.read_as(original.conventions)
    return BuildInputs(original, batch, form, split, saved, reference, is_corrected)


def _open_at_shapes(
    model: Model, options: BuildOptions, form: Form | None, progress: Progress
) -> tuple[Original, BatchRange]:
    """With frames, a shape may be the engine's or the model's. The engine's only says the batch size."""
    frame: Shape = (*form.frames.size, 3) if form and form.frames else ()
    shapes = options.min_shapes | options.max_shapes | options.opt_shapes
    own = {name: shape for name, shape in shapes.items() if not frame or shape[1:] != frame}
    original = open_original(
        model, options.model, own, progress, options.check.images, [(frame[1], frame[0])] if frame else None
    )
    inputs = original.inputs
    ranges = [
        {n: (s[0], *inputs[n].at_batch(1)[1:]) if s[1:] == frame and n in inputs else s for n, s in given.items()}
        for given in (options.min_shapes, options.opt_shapes, options.max_shapes)
    ]
    batch = batch_range(inputs, *ranges)
    if batch.max * math.prod(frame) > MAX_ELEMENTS:
        raise InputError(
            f"{batch.max} frames of this size are too many: a tensor holds at most {MAX_ELEMENTS} elements"
        )
    return original, batch


def _kept_reference(model: Path, original: Original) -> Path | None:
    """A graph that an earlier build kept is already swapped and rounded, so it needs the original's data too."""
    if (data := build_files.kept_reference(model)) or original.source is None:
        return data
    raise InputError(
        f"{model} was made from {original.source.model} by an earlier build, and cannot be its own original. "
        "Name that build's .reference.npz file with --reference, or start from the original model"
    )
