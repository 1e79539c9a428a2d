"""What `build` and `deepstream` say about the engine that they made."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from detrt.cli import check_report, reports
from detrt.cli.blocks import Block, Detail, Field

if TYPE_CHECKING:
    from detrt.building.steps import BuildResult
    from detrt.engine.manifest import Int8Speed, Manifest


def engine_report(result: BuildResult, also_made: Iterable[Block] = ()) -> Iterator[Block]:
    """Give the verdict, what was made, what it gained, how close it is, and what its user must know."""
    manifest = result.manifest
    yield from check_report.verdict(manifest.check)
    if manifest.check.checked == "graph":
        yield "  The engine itself has NOT run: this machine has no GPU that can run it."
    yield ""
    low, high = manifest.batch.min, manifest.batch.max
    batch = f"batch {low}" if low == high else f"batch {low} to {high}"
    yield Field("Made", f"{result.engine}: {manifest.precision.upper()}, {batch}, for {manifest.runtime}")
    beside = (result.manifest_file, result.swapped_onnx, result.reference_data)
    yield Detail(Field("", f"Beside it: {', '.join(path.name for path in beside)}"))
    yield from also_made
    yield from _gains(manifest)
    yield from check_report.findings(manifest.check)
    if graph := manifest.graph_check:
        yield Detail(Field("", f"The graph was checked first, in {graph.where}: {graph.verdict}"))
    if own := manifest.own_graph_check:
        yield Detail(Field("", f"The engine was compared with {own.against}: {own.verdict}"))
    yield from reports.conventions(manifest.description)
    yield from reports.assumed(manifest.source.assumed)
    yield from _cautions(manifest)


def _gains(manifest: Manifest) -> Iterator[Block]:
    attention = manifest.attention
    yield from reports.gains(manifest.attention_nodes, f"on the {attention.path} path", manifest.size_change)
    if manifest.attention_nodes:
        yield Detail(Field("", f"That path was taken because {attention.reason}"))
    yield from reports.changes(manifest.rewrites, manifest.overflowing)
    yield from reports.quantization(manifest.quantization, manifest.check.shortfalls)
    if manifest.precision == "int8" and manifest.quantization:
        yield Field("Speed", _speed(manifest.int8_speed))
        yield from reports.warnings(manifest.int8_speed.warnings if manifest.int8_speed else [])


def _speed(speed: Int8Speed | None) -> str:
    if speed is None or not (speed.int8 and speed.fp16):
        return "INT8 was NOT timed, and it can be slower than FP16. A build on the GPU that will run it times both."
    times = f"{speed.int8:.3f} ms against {speed.fp16:.3f} ms at batch {speed.batch}"
    if speed.int8 < speed.fp16:
        return f"INT8 won on this GPU: it is {speed.fp16 / speed.int8:.2f} times as fast as FP16, {times}."
    return f"FP16 won on this GPU: INT8 takes {times}. Build the original model with --precision fp16."


def _cautions(manifest: Manifest) -> Iterator[Block]:
    loss = manifest.check.loss
    if loss and loss.limit is not None and (raised := loss.limit_without_annotations or 0) > loss.limit:
        yield Field(
            "Note", f"The kept files hold no annotations, so a build from them allows an estimate of {raised:g}."
        )
    if manifest.attention.embedded:
        yield Field("Plugin", "The engine holds the plugin. detrt loads it with --allow-host-code.")
    elif manifest.attention.plugin_library:
        yield Field("Plugin", f"Load {manifest.attention.plugin_library} before the engine.")
    yield from reports.left_alone(manifest.left_alone)
    if manifest.left_alone:
        risk = "Some TensorRT releases get it wrong; only a check on a GPU shows that."
        yield Field("", f"GridSample stays in those layers. {risk}")
