"""Each command's result in words."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from detrt.shapes import format_shape

if TYPE_CHECKING:
    from detrt.api.build import BuildResult
    from detrt.api.export import ExportResult
    from detrt.api.swap import SwapResult
    from detrt.engine.doctor import Diagnosis
    from detrt.engine.plugin import Libraries
    from detrt.graph.swap import LeftAlone
    from detrt.parity.check import Check


def _assumed(settings: Iterable[str]) -> Iterator[str]:
    return (f"Assumed: {setting}" for setting in settings)


def _left_alone(sites: Iterable[LeftAlone]) -> Iterator[str]:
    return (f"Left alone: {site.node}, because {site.reason}" for site in sites)


def export(result: ExportResult) -> Iterator[str]:
    inputs = ", ".join(f"{name}:{format_shape(given.shape)}" for name, given in result.inputs.items())
    yield f"Wrote {result.output}: the {result.part}, from {inputs} to {', '.join(result.outputs)}"
    yield from _assumed(result.assumed)


def swap(result: SwapResult) -> Iterator[str]:
    yield (
        f"Wrote {result.output}: {result.attention_nodes} attention layers swapped "
        f"({result.precision.upper()}, --attention {result.attention})"
    )
    yield from _left_alone(result.left_alone)


def parity(check: Check) -> Iterator[str]:
    verdict = "PASSED" if check.passed else "FAILED"
    yield f"Check {verdict}: the {check.checked} in {check.where}, against {check.against}, on {check.inputs}"
    for run in check.batches:
        found = run.comparison
        if found.queries:
            yield (
                f"  batch {run.batch}: {found.detections_agreeing} of {found.detections} detections and "
                f"{found.queries_agreeing} of {found.queries} queries agree; median errors: "
                f"box {found.median_box_error:.1e}, logit {found.median_logit_error:.1e}"
            )
    yield from (f"  Problem: {problem}" for problem in check.problems())


def build(result: BuildResult) -> Iterator[str]:
    made = result.manifest
    low, high = made.batch.min, made.batch.max
    batch = f"batch {low}" if low == high else f"batch {low} to {high}"
    yield f"Wrote {result.engine}: {made.precision.upper()}, {batch}, built with {made.runtime}"
    yield f"Beside it: {result.manifest_file.name}, {result.swapped_onnx.name}, {result.reference_data.name}"
    yield f"Attention: {made.attention_nodes} layers on the {made.attention.path} path, because {made.attention.reason}"
    if made.attention.plugin_library:
        yield f"Load {made.attention.plugin_library} before the engine."
    yield from _left_alone(made.left_alone)
    yield from _assumed(made.source.assumed)
    yield from parity(made.check)
    if made.check.checked == "graph":
        yield "The engine itself has NOT run: this machine has no GPU that can run it."
    if made.runtime.module == "tensorrt_rtx":
        again = ["detrt", "build", result.swapped_onnx.name, "--reference", result.reference_data.name]
        yield "It loads in TensorRT-RTX alone, on an RTX GPU from Ampere on, and not in ordinary TensorRT."
        yield "For a Jetson or a datacenter GPU, copy the ONNX file and the reference data there, and run:"
        yield f"  {shlex.join(again)}"


def plugin(libraries: Libraries) -> Iterator[str]:
    from detrt.engine.machine import HEADERS_FIX

    yield f"Kernel library: {libraries.kernel_library}"
    yield f"Plugin library: {libraries.plugin_library or f'not built, for lack of headers: {HEADERS_FIX}'}"


def doctor(diagnosis: Diagnosis) -> Iterator[str]:
    width = max(len(finding.name) for finding in diagnosis.findings)
    for finding in diagnosis.findings:
        yield f"{finding.name:{width}}  {finding.found or f'LACKING; needed for {finding.needed_for}'}"
        if finding.fix:
            yield f"{'':{width}}    fix: {finding.fix}"
