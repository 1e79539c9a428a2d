"""The order of a build: export, compile, check the graph, build, and check the engine."""

from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path

from detrt.building.forms import Form
from detrt.building.inputs import BuildInputs, open_inputs
from detrt.building.sizes import count_size
from detrt.building.target import Target
from detrt.conventions import Conventions
from detrt.deploy.tool_commands import loading_commands
from detrt.engine import build_files, manifest
from detrt.engine.attention_path import choose_attention_path
from detrt.engine.loading import Loadable
from detrt.engine.manifest import Manifest
from detrt.engine.runner import engine_candidate
from detrt.errors import ParityError
from detrt.files import staged
from detrt.graph.analysis.cpu import onnx_runtime
from detrt.graph.compile import ATTENTION_PASSES, optimization_passes, run_passes, write_network
from detrt.graph.network import Network
from detrt.graph.report import SizeChange
from detrt.options import BuildOptions
from detrt.parity import reference_file
from detrt.parity.budget import loss_budget
from detrt.parity.candidate import Candidate
from detrt.parity.check import Standard, check
from detrt.parity.frame_reference import record_on_frames
from detrt.parity.graph_candidate import graph_candidate
from detrt.parity.own_graph import own_graph_standard
from detrt.parity.results import Check
from detrt.parity.sampling import image_files
from detrt.progress import Progress
from detrt.sources.names import Model
from detrt.system.tensorrt_install import choose_runtime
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


def build_checked_engine(
    model: Model, output: Path | None, options: BuildOptions, form: Form | None, progress: Progress
) -> BuildResult:
    """The kept graph stays in the model's own form, so that any other can be built from it."""
    given = open_inputs(model, options, form, progress)
    runtime = choose_runtime()
    engine = output or build_files.default_engine_name(Path(model), runtime)
    kept_onnx, kept_reference = manifest.kept_files(engine)
    kept, sources = _files_to_keep(engine, given, options)
    with staged([engine, *kept, Path(f"{engine}.json")], sources) as folder:
        network = given.network()
        size_before = network.report.source_size = network.report.source_size or count_size(network)
        run_passes(network, ATTENTION_PASSES, progress)
        attention = choose_attention_path(network, runtime, options, progress)
        standard = given.standard(options, network.report.quantization, progress)
        recorded = standard.reference.conventions.preprocessing
        feeds = standard.reference.samples.range_feeds(network.inputs, recorded, given.original.conventions)
        budget = loss_budget(network, standard, given.split, options.check) if given.split else None
        run_passes(network, optimization_passes(options.slim, options.precision, feeds, budget), progress)
        size_change = SizeChange(size_before, count_size(network))
        if kept_onnx in kept:
            write_network(network, folder / kept_onnx.name)
        if kept_reference in kept:
            reference_file.save(standard.reference, folder / kept_reference.name)
        target = Target(runtime, attention, given.batch, options.timing_cache)
        described = _check_and_build(network, given, standard, target, folder / engine.name, options, progress)
        described = replace(described, size_change=size_change)
        manifest.save(described, folder / engine.name)
    commands = loading_commands(engine, described)
    return BuildResult(engine, manifest.path_beside(engine), kept_onnx, kept_reference, described, commands)


def _files_to_keep(engine: Path, given: BuildInputs, options: BuildOptions) -> tuple[list[Path], list[Path]]:
    """Return the files to write beside the engine, and the inputs that nothing may replace."""
    original, saved = given.original, given.reference_path
    kept = build_files.files_to_keep(engine, original.files[0], saved)
    sources = [*original.files, *filter(None, [saved, options.check.annotations]), *image_files(options.check)]
    if given.reference and original.is_compiled and given.is_corrected:
        # A corrected convention goes into the kept files, so that the next build from them has it too.
        kept = list(manifest.kept_files(engine))
        sources = [path for path in sources if path.resolve() not in map(Path.resolve, kept)]
    return kept, sources


def _check_and_build(
    network: Network,
    given: BuildInputs,
    standard: Standard,
    target: Target,
    engine: Path,
    options: BuildOptions,
    progress: Progress,
) -> Manifest:
    """The graph is checked first, since its failure saves the time of the build and can be traced to a tensor."""
    original, form, checks = given.original, given.form, []
    as_candidate = partial(graph_candidate, batch=target.batch, was_slimmed=options.slim and not original.is_compiled)
    if form and form.frames and not standard.reference.samples.has_frames(form.frames):
        checks.append(_require_parity(standard, as_candidate(network), progress))
        on_frames = record_on_frames(standard.reference, original.runner, original.dithered, form.frames, progress)
        standard = replace(standard, reference=on_frames)
    has_int8_engine = target.runtime.gpu and network.precision == "int8"
    own_graph = own_graph_standard(network, standard.reference, progress) if has_int8_engine else None
    if form:
        form.edit(network, progress)
    graph = as_candidate(network)
    checks.append(_require_parity(standard, graph, progress))
    built = target.build(network, engine, progress)
    own_graph_check = speed = None
    if target.runtime.gpu:
        has_fp16 = network.float_precision == "fp16"
        running = engine_candidate(
            built, network.inputs, target.batch, graph.precision, network.conventions, has_fp16=has_fp16
        )
        own_graph_check = _require_parity(own_graph, running, progress) if own_graph else None
        checks.append(_require_parity(standard, running, progress))
        if own_graph and network.report.quantization:
            samples = running.samples_of(standard.reference)
            speed = target.time_against_fp16(network, built, samples, options.timing, progress)
    described = _describe(network, built, target, checks, has_form=form is not None)
    return replace(described, own_graph_check=own_graph_check, int8_speed=speed)


def _require_parity(standard: Standard, candidate: Candidate, progress: Progress) -> Check:
    result = check(standard, candidate, progress)
    if not result.passed:
        summary = f"the {result.checked} disagrees with {result.against}, so nothing was written:"
        raise ParityError("\n  ".join([summary, *result.failures, result.diagnosis or ""]), result)
    return result


def _describe(network: Network, engine: Loadable, target: Target, checks: list[Check], *, has_form: bool) -> Manifest:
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
        batch=target.batch,
        end_to_end=has_form or conventions.in_graph is not None,
        description=conventions,
        precision=network.precision,
        float_precision=network.float_precision,
        accuracy=network.accuracy,
        overflowing=report.overflowing,
        attention=target.attention,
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
