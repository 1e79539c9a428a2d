"""`detrt build`: export, swap, build and check."""

import os
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from detrt.api.end_to_end import as_end_to_end
from detrt.api.models import Model, is_onnx, open_original
from detrt.api.parity import engine_candidate, saved_reference
from detrt.engine import manifest
from detrt.engine.commands import loading_commands
from detrt.engine.manifest import AttentionPath, Manifest
from detrt.engine.plugin import require_plugin
from detrt.engine.runtimes import Runtime, choose_runtime
from detrt.errors import InputError, MachineError, ParityError
from detrt.files import staged
from detrt.graph import onnx_file
from detrt.graph.end_to_end import SIGNATURE
from detrt.graph.inputs import batch_range, model_inputs
from detrt.graph.outputs import model_outputs
from detrt.graph.precision import precision_of, with_precision
from detrt.graph.swap import for_attention, inlined_nodes, swap_attention
from detrt.options import BuildOptions, validated
from detrt.parity import reference
from detrt.parity.check import Candidate, Check, check, graph_candidate
from detrt.progress import Progress, silent

_VERSIONED = ("detrt", "onnx", "onnx-graphsurgeon", "onnxruntime", "polygraphy")


@dataclass(frozen=True)
class BuildResult:
    engine: Path
    manifest_file: Path
    swapped_onnx: Path
    reference_data: Path
    manifest: Manifest
    commands: dict[str, str]
    """What loads the engine in each of NVIDIA's tools."""


def build(
    model: Model,
    output: str | os.PathLike[str] | None = None,
    options: BuildOptions | None = None,
    progress: Progress = silent,
) -> BuildResult:
    """Make an engine and check it against the model. Where no GPU can run it, its graph is checked on the CPU.

    A failed check raises `ParityError`. Unless it all succeeds, no file is written or changed.
    """
    options = validated(options or BuildOptions())
    if options.embed_plugin and options.attention == "portable":
        raise InputError("--embed-plugin cannot be used with --attention portable, which has no plugin")
    ranges = options.min_shapes, options.opt_shapes, options.max_shapes
    shapes = options.min_shapes | options.max_shapes | options.opt_shapes
    original = open_original(model, options.model, shapes, progress)
    batch_range(original.inputs(), *ranges)  # An impossible range is refused before the slow steps.
    saved = saved_reference(options.reference, options.check) if options.reference else None
    runtime = choose_runtime()

    engine = Path(output) if output is not None else _default_name(model, runtime)
    kept_onnx, kept_reference = manifest.kept_files(engine)
    sources = [*original.files, *([options.reference] if options.reference else [])]
    # Building again from the kept files leaves them as they are.
    kept = [path for path in (kept_onnx, kept_reference) if path.resolve() not in map(Path.resolve, sources)]
    with staged([engine, Path(f"{engine}.json"), *kept], sources) as folder:
        attention = _choose_attention(runtime, options, progress)
        swapped = swap_attention(original.to_onnx(), shapes, options.slim, progress)
        if options.attention == "auto" and not options.embed_plugin and inlined_nodes(swapped.model):
            attention = AttentionPath("portable", "the file was swapped with --attention portable", None)
        inputs = model_inputs(swapped.model)
        batch = batch_range(inputs, *ranges)
        expected = saved or original.record(options.check, progress)
        typed = with_precision(swapped.model, options.precision, expected.samples.smallest_feeds(inputs), progress)
        precision, description = precision_of(typed.model), original.description
        graph, wanted, source_graph = typed.model, expected, original.to_onnx if not options.end_to_end else None
        if options.end_to_end:
            graph, wanted = as_end_to_end(graph, description, expected)
            inputs, description = model_inputs(graph), replace(description, signature=SIGNATURE)

        def checked(candidate: Candidate) -> Check:
            progress(f"Checking the {candidate.kind} in {candidate.where}")
            result = check(wanted, candidate, source_graph)
            if not result.passed:
                summary = f"the {result.checked} disagrees with {result.against}, so nothing was written:"
                raise ParityError("\n  ".join([summary, *result.problems(), result.diagnosis or ""]))
            return result

        graph_check = None if runtime.gpu else checked(graph_candidate(graph, batch))
        progress(f"Building the engine with {runtime}")
        parsed, plan, plugin = folder / f"{engine.name}.parsed", folder / engine.name, attention.plugin_library
        onnx_file.save(for_attention(graph, attention.path), parsed)
        runtime.build(parsed, inputs, batch, plugin, options.timing_cache, plan, progress, embed=attention.embedded)
        candidate = engine_candidate(plan, runtime, plugin, inputs, batch, precision)
        if attention.embedded:  # Running without the library shows that the engine holds it.
            candidate = replace(candidate, subject=partial(runtime.run, plan, None, host_code=True))
        result = graph_check or checked(candidate)

        made = Manifest(
            format=manifest.FORMAT,
            engine_sha256=manifest.sha256(plan),
            source=manifest.Source(original.name, manifest.sha256(original.files[0]), original.assumed),
            inputs=inputs,
            outputs=model_outputs(graph),
            batch=batch,
            end_to_end=options.end_to_end,
            description=description,
            precision=precision,
            overflowing=typed.overflowing,
            attention=attention,
            attention_nodes=swapped.nodes,
            left_alone=swapped.left_alone,
            rewrites=swapped.rewrites,
            runtime=runtime,
            versions={package: version(package) for package in _VERSIONED},
            check=result,
        )
        manifest.save(made, plan)
        onnx_file.write_description(typed.model, original.description)
        onnx_file.save(typed.model, folder / kept_onnx.name)
        reference.save(expected, folder / kept_reference.name)
    return BuildResult(
        engine, manifest.path_beside(engine), kept_onnx, kept_reference, made, loading_commands(engine, made)
    )


def _default_name(model: Model, runtime: Runtime) -> Path:
    """In the current folder. TensorRT-RTX's engines are marked, since ordinary TensorRT cannot load them."""
    path = Path(model).resolve()
    stem = path.stem if path.is_file() or is_onnx(path) else path.name
    stem = stem.removesuffix(".swapped").removesuffix(".engine").removesuffix(".rtx")
    return Path(stem + (".rtx.engine" if runtime.module == "tensorrt_rtx" else ".engine"))


def _choose_attention(runtime: Runtime, options: BuildOptions, progress: Progress) -> AttentionPath:
    if options.attention == "portable":
        return AttentionPath("portable", "it was asked for", None)
    try:
        if runtime.module == "tensorrt_rtx":
            raise MachineError("the plugin needs TensorRT and a GPU, and TensorRT-RTX takes no plugins")
        library = require_plugin(options.tensorrt_root, progress)
    except MachineError as error:
        if options.attention == "plugin" or options.embed_plugin:
            raise
        return AttentionPath("portable", str(error), None)
    return AttentionPath("plugin", "it is built for this TensorRT and GPU", library, options.embed_plugin)
