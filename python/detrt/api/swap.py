"""`detrt swap`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from detrt.building.forms import chosen_frames
from detrt.building.sizes import count_size
from detrt.conventions import Conventions
from detrt.errors import InputError, out_of_memory_is_named
from detrt.files import staged
from detrt.graph.compile import ATTENTION_PASSES, optimization_passes, run_passes, write_network
from detrt.graph.network import Network
from detrt.graph.passes.lower import lower
from detrt.graph.report import LeftAlone, Quantization, Refusal, SizeChange, Translation
from detrt.options import CheckOptions, Numerics, SwapAttention, SwapOptions, validated
from detrt.parity.budget import loss_budget
from detrt.parity.sampling import image_files, make_samples
from detrt.progress import Progress, silent
from detrt.sources.original import open_onnx
from detrt.tensors import Arrays

_GENERATED_PICTURES = 2


@dataclass(frozen=True)
class SwapResult:
    output: Path
    attention_nodes: int
    left_alone: list[LeftAlone]
    rewrites: list[str]
    """These say what else was changed to do less work."""
    precision: Numerics
    overflowing: list[str]
    """These tensors stay FP32 because they are too large for FP16."""
    attention: SwapAttention
    refusals: list[Refusal]
    """These say why each rewrite that found a place to apply did not."""
    conventions: Conventions
    translations: list[Translation]
    quantization: Quantization | None = None
    size_change: SizeChange | None = None


@out_of_memory_is_named
def swap(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    options: SwapOptions | None = None,
    progress: Progress = silent,
) -> SwapResult:
    """Replace each deformable attention subgraph of an ONNX file with one node, which is checked against it.

    A file with nothing to swap is an error, unless a precision or frames are asked for too.
    """
    options, model, output = validated(options, SwapOptions), Path(model), Path(output)
    samples = CheckOptions(images=options.images) if options.images else CheckOptions(samples=_GENERATED_PICTURES)
    form = chosen_frames(options)
    pictures = [options.frames[::-1]] if options.frames else None
    original = open_onnx(model, options.model, options.shapes, progress, options.images, pictures)
    judging = CheckOptions(
        images=options.images,
        samples=options.samples,
        annotations=options.annotations,
        match=options.match,
        max_loss=options.max_loss,
    )
    split = None
    if options.precision == "int8":
        original, split = original.ready_to_calibrate(judging, progress)
    if not split and judging != CheckOptions(images=options.images):
        raise InputError(
            "--max-loss, --annotations, --match and --samples are for --precision int8, on a model that is not yet "
            "quantized. To check any other swapped file, use detrt parity"
        )
    with staged([output], [*original.files, *image_files(samples), *filter(None, [options.annotations])]) as folder:
        original = original.with_measured_scaling(options.images, progress, is_needed=form is not None)
        if form:
            original.conventions.require_known(form.name)
        last_passes = [form.edit] if form and form.is_needed_by(original.conventions) else []
        network = original.network()
        swapped_before, size_before = network.attention_count, count_size(network)
        run_passes(network, ATTENTION_PASSES, progress)
        if not (network.attention_count or options.precision or form):
            raise InputError(f"{model} has no deformable attention that can be swapped: {_why_none(network)}")
        # Types that detrt chose on the user's images are not chosen again on generated pictures.
        unchanged = network.attention_count == swapped_before and network.float_precision == options.precision
        precision = None if network.typed and unchanged and not options.images else options.precision
        feeds, budget = _feeds(network, samples), None
        if split:
            standard = original.standard(judging, progress, split)
            feeds = standard.reference.samples.smallest_feeds(network.inputs)
            budget = loss_budget(network, standard, split, judging)
        run_passes(network, optimization_passes(options.slim, precision, feeds, budget), progress)
        size_change = SizeChange(size_before, count_size(network))
        run_passes(network, [*last_passes, partial(lower, form=options.attention)], progress)
        write_network(network, folder / output.name)
    report = network.report
    return SwapResult(
        output,
        network.attention_count,
        report.left_alone(),
        report.rewrites(),
        network.precision,
        report.overflowing,
        options.attention,
        report.refusals,
        network.conventions or Conventions(),
        report.translations,
        report.quantization,
        size_change,
    )


def _why_none(network: Network) -> str:
    first_nodes: dict[str, str] = {}
    for layer in network.report.left_alone():
        first_nodes.setdefault(layer.reason, layer.node)
    reasons = "; ".join(f"{node}: {reason}" for reason, node in first_nodes.items()) or "the graph has no GridSample"
    return f"{reasons}. detrt build takes the file as it is, and so does swap with --precision"


def _feeds(network: Network, samples: CheckOptions) -> Iterator[Arrays]:
    conventions = network.conventions or Conventions()
    made = make_samples(network.inputs, conventions.preprocessing, samples, views=1)
    yield from made.range_feeds(network.inputs, conventions.preprocessing, conventions)
