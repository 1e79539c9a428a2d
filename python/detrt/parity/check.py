"""Running a candidate on the reference's inputs, and judging what it gives."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from detrt.detection.counting import counted
from detrt.errors import RunError
from detrt.parity import plan
from detrt.parity.annotated import AnnotatedImages
from detrt.parity.candidate import Candidate
from detrt.parity.comparer import Comparer, measure_noise
from detrt.parity.coverage import count_steps, measure_coverage
from detrt.parity.evidence import Evidence, ImageEvidence, Slot
from detrt.parity.gate import Decision, Gate
from detrt.parity.groups import Names
from detrt.parity.reference import Reference, record_outputs
from detrt.parity.results import Check
from detrt.parity.runner import quiet_polygraphy, run_batches
from detrt.progress import Progress, silent
from detrt.tensors import smallest_batch

if TYPE_CHECKING:
    from detrt.graph.network import Network

_BATCH_FAULTS = {
    "graph": "It is right on the original's own batches, so the batch is baked into the graph, or its images affect "
    "each other: export it again, at batch 2.",
    "engine": "It is right on the original's own batches. If detrt parity passes the swapped ONNX file, TensorRT is "
    "the cause: build an engine for each batch size that you need.",
}


@dataclass(frozen=True)
class Standard:
    """All that a candidate is held to."""

    reference: Reference
    network: Callable[[], "Network"] | None = None
    """This gives the original's graph, which helps to explain a failure."""
    annotated: AnnotatedImages | None = None
    max_loss: float | None = None
    is_own_graph: bool = False
    """Whether the reference is the very graph that the candidate was built from, so that no loss is by design."""


def check(standard: Standard, candidate: Candidate, progress: Progress = silent) -> Check:
    reference = standard.reference
    noise = _noise(reference, candidate, progress)
    gate = Gate(
        candidate.precision,
        noise,
        Names.of(reference),
        standard.max_loss,
        standard.is_own_graph,
        reference.conventions.scores,
    )
    comparer = Comparer(reference, candidate.signature_beside(reference))
    count = len(reference.samples)
    if candidate.graph:
        planned = plan.graph_rounds(candidate.batch, count, needs_baseline=gate.accepts_loss)
    else:
        planned = plan.engine_rounds(candidate.batch, count)
    rounds = _run(comparer, candidate, planned, progress)
    runs = not any(evidence.faults for evidence in rounds)
    scoring = standard.annotated.score(candidate) if standard.annotated and runs else None
    decision, coverage = gate.decide(rounds, scoring), measure_coverage(reference, noise, scoring)

    shortfalls = list(coverage.shortfalls)
    if coverage.needs_images and standard.network is None:
        shortfalls.append("Reference data holds its own inputs, so make it again from the original model.")
    shortfalls += comparer.shortfalls() if runs else []
    diagnosis = None
    if decision.failures:
        if candidate.find_culprit or not candidate.graph:
            progress("Looking for the cause")
        is_batch_fault = _is_right_in_original_batches(gate, reference, candidate, rounds, decision)
        diagnosis = (
            _BATCH_FAULTS[candidate.kind] if is_batch_fault else _diagnose(standard, candidate, comparer, decision)
        )
    return Check(
        passed=not decision.failures,
        verdict="failed" if decision.failures else "inconclusive" if shortfalls else "passed",
        checked=candidate.kind,
        where=candidate.runner.name,
        against=reference.original,
        inputs=str(reference.samples),
        outputs=list(comparer.compared),
        precision=candidate.precision,
        detections=coverage.detections,
        classes=coverage.classes,
        steps=sorted((step for evidence in rounds for step in count_steps(evidence)), key=lambda step: step.batch),
        totals=decision.totals,
        elements=decision.elements,
        loss=decision.loss,
        failures=[failure.text for failure in decision.failures],
        shortfalls=shortfalls,
        diagnosis=diagnosis,
    )


def _noise(reference: Reference, candidate: Candidate, progress: Progress) -> Evidence | None:
    """Reference data of format 1 holds no noise. A graph, run without rounding, then stands in for the original."""
    if reference.dithered:
        return measure_noise(reference)
    if not candidate.graph or candidate.precision == "int8":
        return None
    samples = candidate.samples_of(reference)
    try:
        exact = record_outputs(
            candidate.graph.using("exact"), samples, "Running the graph exactly", progress, candidate.signature
        )
        dithered = record_outputs(
            candidate.graph.using("dithered"), samples, "Measuring rounding noise", progress, candidate.signature
        )
    except RunError:
        return None
    conventions = replace(reference.conventions, signature=candidate.signature or reference.conventions.signature)
    return measure_noise(replace(reference, conventions=conventions, outputs=exact, dithered=dithered))


def _run(comparer: Comparer, candidate: Candidate, rounds: Sequence[plan.Round], progress: Progress) -> list[Evidence]:
    """Return each round's evidence. If a graph does not run at some batch size, that is the last round's fault."""
    reference, runner = comparer.reference, candidate.runner
    samples = candidate.samples_of(reference)
    batches = [(number, images) for number, batches in enumerate(rounds) for images in batches]
    seen: list[list[ImageEvidence]] = [[] for _ in rounds]
    with quiet_polygraphy(), closing(run_batches(runner, (samples.feeds(images) for _, images in batches))) as results:
        for number, images in counted(
            batches, len(batches), f"Checking the {candidate.kind} in {runner.name}", progress
        ):
            try:
                seen[number] += comparer.compare_batch(images, next(results))
            except RunError as error:
                seen[number].append(
                    ImageEvidence(Slot(images[0], len(images), 0), None, {}, {}, f"it does not run: {error}")
                )
                break
    return [Evidence.of(images) for images in seen if images]


def _is_right_in_original_batches(
    gate: Gate, reference: Reference, candidate: Candidate, rounds: Sequence[Evidence], decision: Decision
) -> bool:
    """Tell whether a failed candidate passes when it gets its images as nearly as possible as the original did."""
    size = smallest_batch(candidate.runner.inputs) if candidate.graph else candidate.batch.min
    if all(slot.batch == 1 for evidence in rounds for slot in evidence.slots) or size > reference.batch:
        return False
    again = gate.decide(
        _run(
            Comparer(reference, candidate.signature_beside(reference)),
            candidate,
            [reference.samples.batches(size)],
            silent,
        )
    )
    is_only_a_loss = len(decision.failures) == 1 and decision.loss is not None and decision.failures[0].measure is None
    return not again.failures and not is_only_a_loss


def _diagnose(standard: Standard, candidate: Candidate, comparer: Comparer, decision: Decision) -> str:
    """Say where the fault begins, as far as that can be seen, and what to try that has not been tried."""
    measures = [failure.measure for failure in decision.failures if failure.measure]
    outputs = " and ".join(dict.fromkeys(map(comparer.output_of, measures)))
    sentences = [f"The first tensor known to be wrong is the output {outputs}."] if outputs else []
    remedies = list(candidate.remedies)
    if standard.is_own_graph:
        sentences.append("Its graph does not have these errors, so TensorRT is the cause.")
    elif decision.loss and not measures:
        sentences.append("No error is over its own limit.")
    elif candidate.graph is None:
        sentences.append("If detrt parity passes the swapped ONNX file, TensorRT is the cause.")
    elif candidate.find_culprit and (
        culprit := candidate.find_culprit(standard.network, standard.reference, decision.failures[0].slot.image)
    ):
        sentences = [str(culprit)]
        remedies = [option for option in remedies if option.startswith("--precision") == culprit.only_when_rounded]
    elif candidate.precision == "int8" and decision.could_be_accepted:
        sentences, remedies = ["INT8 costs more AP than the limit allows, so quantize fewer layers."], []
    elif measures:
        sentences.append("See that both sides come from the same weights.")
    if remedies:
        sentences.append(f"Try to make it with {', or with '.join(remedies)}.")
    if (loss := decision.loss) and loss.measured and not loss.deciding_scoring and decision.could_be_accepted:
        sentences.append(f"{loss.measured.images} annotated images are too few to overrule the estimate.")
    if decision.could_be_accepted and decision.loss and standard.max_loss is None:
        sentences.append("If you know of this loss and accept it, allow it with --max-loss POINTS.")
    return " ".join(sentences) or "Compare the two models' inputs and outputs with detrt inspect."
