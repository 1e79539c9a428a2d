"""`detrt build`: export, compile, check the graph, build, and check the engine."""

import os
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path

from detrt.conventions import Conventions
from detrt.deploy.tool_commands import loading_commands
from detrt.engine import build_files, manifest
from detrt.engine.attention_path import choose_attention_path
from detrt.engine.builder import build_engine
from detrt.engine.loading import Loadable
from detrt.engine.manifest import AttentionPath, Int8Speed, Manifest
from detrt.engine.runner import engine_candidate
from detrt.errors import InputError, ParityError, out_of_memory_is_named
from detrt.files import staged
from detrt.graph.analysis.cpu import onnx_runtime
from detrt.graph.compile import ATTENTION_PASSES, optimization_passes, run_passes, write_network
from detrt.graph.network import Network
from detrt.graph.passes.lower import lower
from detrt.graph.passes.processing import add_processing
from detrt.graph.passes.quantize.quantizers import remove_quantizers
from detrt.graph.report import Source
from detrt.input_shapes import batch_range
from detrt.options import BuildOptions, ModelOptions, validated
from detrt.parity import reference_file
from detrt.parity.budget import loss_budget
from detrt.parity.candidate import Candidate
from detrt.parity.check import Standard, check
from detrt.parity.graph_candidate import graph_candidate
from detrt.parity.own_graph import own_graph_standard
from detrt.parity.results import Check
from detrt.parity.samples import Samples, image_files
from detrt.progress import Progress, silent
from detrt.shapes import BatchRange
from detrt.sources.names import Model
from detrt.sources.original import Original, open_original
from detrt.system.tensorrt_install import Runtime, choose_runtime
from detrt.version import VERSION


@dataclass(frozen=True)
class BuildResult:
    engine: Path
    manifest_file: Path
    swapped_onnx: Path
    reference_data: Path
    manifest: Manifest
    commands: dict[str, str]
    """These load the engine in each of NVIDIA's tools."""


@out_of_memory_is_named
def build(
    model: Model,
    output: str | os.PathLike[str] | None = None,
    options: BuildOptions | None = None,
    progress: Progress = silent,
) -> BuildResult:
    """Make an engine and check its graph against the model on the CPU, and then the engine itself if a GPU can run it.

    A failed check raises `ParityError`. Unless it all succeeds, no file is written or changed.
    """
    options = validated(options or BuildOptions())
    if options.embed_plugin and options.attention == "portable":
        raise InputError("--embed-plugin cannot be used with --attention portable, which has no plugin")
    shapes = options.min_shapes | options.max_shapes | options.opt_shapes
    original = open_original(model, options.model, shapes, progress, options.check.images)
    batch = batch_range(original.inputs, options.min_shapes, options.opt_shapes, options.max_shapes)
    saved = options.reference or _kept_reference(Path(model), original)
    expected = reference_file.load(saved, options.check) if saved else None
    split = None
    if options.precision == "int8":
        if expected and not original.is_quantized:
            raise InputError(
                f"{model} is not quantized, and reference data cannot calibrate it: "
                "start from the original model, with --images"
            )
        original, split = original.ready_to_calibrate(options.check, progress)
    needs_scaling = options.end_to_end or bool(options.check.annotations)
    original = original.with_measured_scaling(options.check.images, progress, is_needed=needs_scaling)
    if options.end_to_end:
        original.conventions.require_known("--end-to-end")
    is_corrected = replace(options.model, size=None) != ModelOptions()
    if expected:
        is_corrected |= expected.conventions.signature != original.conventions.signature
        # An engine that scales the pixels itself can only be checked on data that was scaled in the same way.
        expected.require_conventions(original.conventions, () if options.end_to_end else ("unknown", "option"))
        expected = expected.read_as(original.conventions)
    runtime = choose_runtime()

    engine = Path(output) if output is not None else build_files.default_engine_name(Path(model), runtime)
    kept_onnx, kept_reference = manifest.kept_files(engine)
    kept = build_files.files_to_keep(engine, original.files[0], saved)
    sources = [*original.files, *filter(None, [saved, options.check.annotations]), *image_files(options.check)]
    if expected and original.is_compiled and is_corrected:
        # A corrected convention goes into the kept files, so that the next build from them has it too.
        kept = [kept_onnx, kept_reference]
        sources = [path for path in sources if path.resolve() not in map(Path.resolve, kept)]
    with staged([engine, *kept, Path(f"{engine}.json")], sources) as folder:
        network = run_passes(_open_network(original), ATTENTION_PASSES, progress)
        attention = choose_attention_path(network, runtime, options, progress)
        standard = (
            Standard(expected, None if original.is_compiled else original.network, max_loss=options.check.max_loss)
            if expected
            else original.standard(options.check, progress, split)
        )
        recorded = standard.reference.conventions.preprocessing
        feeds = standard.reference.samples.range_feeds(network.inputs, recorded, original.conventions)
        budget = loss_budget(network, standard, split, options.check) if split else None
        run_passes(network, optimization_passes(options.slim, options.precision, feeds, budget), progress)
        if kept_onnx in kept:
            write_network(network, folder / kept_onnx.name)
        if kept_reference in kept:
            reference_file.save(standard.reference, folder / kept_reference.name)
        own_graph = None
        if runtime.gpu and network.precision == "int8":
            own_graph = own_graph_standard(network, standard.reference, progress)
        if options.end_to_end:
            add_processing(network, progress)

        # The graph is checked first, since its failure saves the time of the build and can be traced to a tensor.
        graph = graph_candidate(network, batch, was_slimmed=options.slim and not original.is_compiled)
        checks = [_require_parity(standard, graph, progress)]
        built = _build(network, folder / engine.name, runtime, attention, batch, options, progress)
        own_graph_check = speed = None
        if runtime.gpu:
            has_fp16 = network.float_precision == "fp16"
            running = engine_candidate(
                built, network.inputs, batch, graph.precision, graph.signature, has_fp16=has_fp16
            )
            own_graph_check = _require_parity(own_graph, running, progress) if own_graph else None
            checks.append(_require_parity(standard, running, progress))
            if own_graph and network.report.quantization:
                samples = running.samples_of(standard.reference)
                speed = _time_against_fp16(network, built, samples, attention, batch, options, progress)
        described = _describe(network, built, attention, batch, options, checks)
        described = replace(described, own_graph_check=own_graph_check, int8_speed=speed)
        manifest.save(described, built.path)
    commands = loading_commands(engine, described)
    return BuildResult(engine, manifest.path_beside(engine), kept_onnx, kept_reference, described, commands)


def _open_network(original: Original) -> Network:
    """A graph that an earlier build kept still names that build's source, and any other is its own source."""
    network, weights = original.network(), original.files[0]
    if network.report.source is None:
        network.report = build_files.earlier_report(weights) or network.report
    if network.report.source is None:
        network.report.source = Source(original.name, manifest.sha256(weights), original.assumed)
    return network


def _kept_reference(model: Path, original: Original) -> Path | None:
    """A graph that an earlier build kept is already swapped and rounded, so it needs the original's data too."""
    if (data := build_files.kept_reference(model)) or original.source is None:
        return data
    raise InputError(
        f"{model} was made from {original.source.model} by an earlier build, and cannot be its own original. "
        "Name that build's .reference.npz file with --reference, or start from the original model"
    )


def _require_parity(standard: Standard, candidate: Candidate, progress: Progress) -> Check:
    result = check(standard, candidate, progress)
    if not result.passed:
        summary = f"the {result.checked} disagrees with {result.against}, so nothing was written:"
        raise ParityError("\n  ".join([summary, *result.failures, result.diagnosis or ""]), result)
    return result


def _build(
    network: Network,
    engine: Path,
    runtime: Runtime,
    attention: AttentionPath,
    batch: BatchRange,
    options: BuildOptions,
    progress: Progress,
) -> Loadable:
    progress(f"Building the engine with {runtime}")
    lower(network, progress, attention.path)
    write_network(network, lowered := engine.with_name(f"{engine.name}.onnx"))
    plugin, embedded = attention.plugin_library, attention.embedded
    build_engine(
        runtime,
        lowered,
        network.inputs,
        batch,
        engine,
        progress,
        plugin=plugin,
        embed_plugin=embedded,
        timing_folder=options.timing_cache,
    )
    # Running without the library shows that the engine holds it.
    return Loadable(engine, runtime, None if embedded else plugin, host_code=embedded)


def _time_against_fp16(
    network: Network,
    built: Loadable,
    samples: Samples,
    attention: AttentionPath,
    batch: BatchRange,
    options: BuildOptions,
    progress: Progress,
) -> Int8Speed:
    """The rival is the same graph without its Q/DQ nodes, so the kept files are enough to make it."""
    from detrt.profiling.contest import time_int8_against_fp16  # Late, since it needs CUDA's bindings.

    progress("Timing INT8 against FP16")
    rival, path = remove_quantizers(network.copy()), built.path.with_name(f"{built.path.name}.fp16")
    build_fp16 = partial(_build, rival, path, built.runtime, attention, batch, options, progress)
    feeds = samples.feeds(samples.batches(batch.opt)[0])
    return time_int8_against_fp16(built, build_fp16, feeds, batch.opt, options.timing, progress)


def _describe(
    network: Network,
    engine: Loadable,
    attention: AttentionPath,
    batch: BatchRange,
    options: BuildOptions,
    checks: list[Check],
) -> Manifest:
    """The `checks` are the graph's, and then the engine's if it ran."""
    report, conventions = network.report, network.conventions or Conventions()
    assert report.source is not None
    libraries = {name: import_module(name.replace("-", "_")) for name in ("onnx", "onnx-graphsurgeon", "polygraphy")}
    libraries["onnxruntime"] = onnx_runtime()
    return Manifest(
        format=manifest.FORMAT,
        engine_sha256=manifest.sha256(engine.path),
        source=replace(report.source, assumed=conventions.still_assumed(report.source.assumed)),
        inputs=network.inputs,
        outputs=network.outputs,
        batch=batch,
        end_to_end=options.end_to_end,
        description=conventions,
        precision=network.precision,
        float_precision=network.float_precision,
        accuracy=network.accuracy,
        overflowing=report.overflowing,
        attention=attention,
        attention_nodes=network.attention_count,
        left_alone=report.left_alone(),
        rewrites=report.rewrites(),
        runtime=engine.runtime,
        versions={"detrt": VERSION} | {name: module.__version__ for name, module in libraries.items()},
        check=checks[-1],
        graph_check=checks[0] if len(checks) > 1 else None,
        refusals=report.refusals,
        quantization=report.quantization,
    )
