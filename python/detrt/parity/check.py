"""Running a candidate on the reference's inputs, and having Polygraphy's comparator judge it as sets of detections."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx
from polygraphy.comparator import Comparator, IterationResult, RunResults
from polygraphy.logger import G_LOGGER

from detrt.detection.signatures import Detections, read, recognize
from detrt.graph import onnx_file, runtime
from detrt.graph.inputs import model_inputs
from detrt.graph.precision import precision_of
from detrt.graph.runtime import Arrays
from detrt.graph.widening import widen
from detrt.options import Precision
from detrt.parity.matching import TOLERANCES, Comparison, Tolerances, compare
from detrt.parity.reference import Reference, join
from detrt.shapes import BatchRange, Input

MAX_CPU_BATCH = 4


@dataclass(frozen=True)
class Candidate:
    kind: Literal["graph", "engine"]
    where: str
    """What runs it, in words."""
    inputs: Mapping[str, Input]
    batches: tuple[int, int]
    """The smallest and the largest to check."""
    precision: Precision
    run: Callable[[Sequence[Arrays]], list[Arrays]]


@dataclass(frozen=True)
class BatchCheck:
    batch: int
    images: int
    comparison: Comparison


@dataclass(frozen=True)
class Check:
    """Exactly what was compared, and how it came out."""

    passed: bool
    checked: Literal["graph", "engine"]
    where: str
    against: str
    inputs: str
    outputs: tuple[str, ...]
    tolerances: Tolerances
    batches: list[BatchCheck]

    def problems(self) -> list[str]:
        return [f"at batch {run.batch}, {problem}" for run in self.batches for problem in run.comparison.problems]


def cpu_function(model: onnx.ModelProto, *, rounding: bool) -> Callable[[Arrays], Arrays]:
    """The graph in ONNX Runtime, with its FP16 results either really rounded or kept in FP32."""
    narrow = precision_of(model) == "fp16"
    if narrow:
        graph = onnx_file.to_graph(model)
        widen(graph, rounding=rounding)
        model = onnx_file.to_model(graph, like=model)
    session = runtime.open_session(model, optimize=not (narrow and rounding))
    return lambda feeds: runtime.run(session, feeds)


def graph_candidate(model: onnx.ModelProto, batch: BatchRange) -> Candidate:
    inputs, precision = model_inputs(model), precision_of(model)
    free = any(given.free_batch for given in inputs.values())
    limit = MAX_CPU_BATCH if free else batch.max
    function = cpu_function(model, rounding=True)
    where = "ONNX Runtime on the CPU" + (", rounding to FP16" if precision == "fp16" else "")
    batches = min(batch.min, limit), min(batch.max, limit)
    return Candidate("graph", where, inputs, batches, precision, lambda feeds: [function(f) for f in feeds])


def check(reference: Reference, candidate: Candidate) -> Check:
    """All images at the smallest batch and again at the largest, where each has other neighbours than it had."""
    samples = reference.samples.for_inputs(candidate.inputs)
    plans = {batch: samples.batches(batch) for batch in candidate.batches}
    results = iter(candidate.run([samples.feeds(images) for plan in plans.values() for images in plan]))
    actual = [join([next(results) for _ in plan], reference.description) for plan in plans.values()]
    orders = [np.ravel(plan) for plan in plans.values()]
    expected = [{name: array[order] for name, array in reference.outputs.items()} for order in orders]
    tolerances = TOLERANCES[candidate.precision]
    comparisons: list[Comparison] = []

    def compare_sets(*sides: IterationResult) -> dict[str, Comparison]:
        sizes = [samples.sizes[image] for image in orders[len(comparisons)]]
        wanted, found = (_detections(dict(side.items()), sizes, reference) for side in sides)
        comparisons.append(compare(wanted, found, tolerances))
        return {"detections": comparisons[-1]}

    runs = RunResults()
    runs.add(expected, runner_name="original")
    runs.add(actual, runner_name=candidate.kind)
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL):
        passed = bool(Comparator.compare_accuracy(runs, compare_func=compare_sets))
    batches = [BatchCheck(b, len(order), c) for b, order, c in zip(plans, orders, comparisons, strict=True)]
    inputs = f"{len(samples.sizes)} {samples.origin}"
    outputs = tuple(actual[0])
    return Check(passed, candidate.kind, candidate.where, reference.original, inputs, outputs, tolerances, batches)


def _detections(outputs: Arrays, sizes: Sequence[tuple[int, int]], reference: Reference) -> list[Detections]:
    signature = recognize(outputs, reference.description)
    images = (dict(zip(outputs, rows, strict=True)) for rows in zip(*outputs.values(), strict=False))
    return [read(image, signature, size, reference.description) for image, size in zip(images, sizes, strict=False)]
