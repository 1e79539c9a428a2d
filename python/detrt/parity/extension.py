"""detrt's comparison and reference inputs, for Polygraphy's comparator and for scripts of `polygraphy run`."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from polygraphy.comparator import IterationResult
from polygraphy.logger import G_LOGGER

from detrt.conventions import Conventions
from detrt.options import Numerics
from detrt.parity import reference_file
from detrt.parity.comparer import Comparer, measure_noise
from detrt.parity.coverage import count_steps, measure_coverage
from detrt.parity.evidence import Evidence
from detrt.parity.gate import Gate
from detrt.parity.groups import Names
from detrt.parity.outputs import batch_axes, split_batch
from detrt.parity.reference import Reference
from detrt.parity.samples import Samples
from detrt.tensors import Arrays


class PooledVerdict:
    """The result of every iteration between two runners. It is true if all of them together pass.

    The rule judges many images at once, and Polygraphy asks each iteration for its result only when it sums up.
    """

    def __init__(self, precision: Numerics, size: tuple[int, int], reference: Reference | None) -> None:
        self._precision, self._size, self._reference = precision, size, reference
        self._batches: list[tuple[Arrays, Arrays]] = []
        self._passed: bool | None = None

    def add(self, original: Arrays, candidate: Arrays) -> None:
        self._batches.append((original, candidate))
        self._passed = None

    def __bool__(self) -> bool:
        if self._passed is None:
            self._passed = self._judge()
        return self._passed

    def _judge(self) -> bool:
        sizes = [len(next(iter(original.values()))) for original, _ in self._batches]
        outputs = [
            part
            for (original, _), size in zip(self._batches, sizes, strict=True)
            for part in split_batch(original, size, batch_axes(original, size))
        ]
        reference = self._as_reference(outputs)
        comparer, images, seen = Comparer(reference), iter(range(len(outputs))), []
        for (_, candidate), size in zip(self._batches, sizes, strict=True):
            seen += comparer.compare_batch([next(images) % len(reference.outputs) for _ in range(size)], candidate)
        evidence, noise = Evidence.of(seen), measure_noise(self._reference) if self._reference else None
        decision = Gate(self._precision, noise, Names.of(reference)).decide([evidence])
        for step in count_steps(evidence):
            G_LOGGER.info(f"Detections: {step.matched} matched, {step.missing} missing, {step.extra} extra")
        for failure in decision.failures:
            G_LOGGER.error(failure.text)
        for shortfall in measure_coverage(reference, noise, None).shortfalls + comparer.shortfalls():
            G_LOGGER.warning(f"A pass is inconclusive. {shortfall}")
        return not decision.failures

    def _as_reference(self, outputs: list[Arrays]) -> Reference:
        """Take the first runner's outputs for the original's. Images that only filled up the last batch are dropped."""
        if known := self._reference:
            sizes = known.samples.sizes[: len(outputs)]
            return replace(known, samples=replace(known.samples, sizes=sizes), outputs=outputs[: len(sizes)])
        samples = Samples("inputs", [self._size] * len(outputs), {}, {})
        return Reference("the first runner", True, Conventions(), samples, 1, outputs, None)


CompareOutputs = Callable[[IterationResult, IterationResult], dict[str, PooledVerdict]]


def comparison(
    precision: Numerics = "fp16", size: tuple[int, int] = (640, 640), reference: Reference | None = None
) -> CompareOutputs:
    """Return a `compare_outputs` that applies detrt's rule. `size` is the width and height of boxes in pixels.

    If the runners get the inputs of a `reference`, in order, it supplies their sizes, the conventions and the noise.
    """
    verdicts: dict[tuple[str, str], PooledVerdict] = defaultdict(lambda: PooledVerdict(precision, size, reference))

    def compare_outputs(original: IterationResult, candidate: IterationResult) -> dict[str, PooledVerdict]:
        verdict = verdicts[original.runner_name, candidate.runner_name]
        # A runner may write its next outputs into the same buffers.
        verdict.add(*({name: array.copy() for name, array in side.items()} for side in (original, candidate)))
        return {"all detections": verdict}

    return compare_outputs


def reference_inputs(path: str | os.PathLike[str], batch: int = 1) -> Callable[[], Iterator[Arrays]]:
    """Return a `load_data` that gives the inputs of saved reference data."""
    samples = reference_file.load(Path(path)).samples
    return lambda: map(samples.feeds, samples.batches(batch))
