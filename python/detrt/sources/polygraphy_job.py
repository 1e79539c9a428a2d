"""What the script that `polygraphy run` generates calls: runners, inputs and the comparison for one pair of models."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from polygraphy.logger import G_LOGGER

from detrt.errors import DetrtError
from detrt.options import ParityOptions
from detrt.parity.extension import CompareOutputs, comparison
from detrt.parity.reference import Reference
from detrt.parity.runner import Runner
from detrt.sources.candidates import open_candidate
from detrt.sources.original import open_original_of
from detrt.tensors import Arrays, batch_input, smallest_batch

_ORIGINAL = "original "
"""Polygraphy gives all runners one set of named inputs. The original's may differ in type, so they get this prefix."""


class _OriginalRunner(Runner):
    def __init__(self, runner: Runner) -> None:
        super().__init__(f"the original in {runner.name}", {_ORIGINAL + n: spec for n, spec in runner.inputs.items()})
        self._runner = runner

    def load(self, resources: ExitStack) -> Callable[[Arrays], Arrays]:
        run = self._runner.load(resources)
        return lambda feeds: run({name.removeprefix(_ORIGINAL): array for name, array in feeds.items()})


class PolygraphyJob:
    def __init__(self, candidate: str, original: str | None, options: ParityOptions) -> None:
        """Without an `original`, the candidate's file is its own, as when `--onnxrt` is compared with `--trt`."""
        self._options = options
        try:
            self._candidate, stored = opened = open_candidate(Path(candidate), options, G_LOGGER.info)
            self._original = open_original_of(opened, original or candidate, options, G_LOGGER.info)
            self._reference: Reference = self._original.record(options.check, G_LOGGER.info)
            if stored:
                self._reference.require_conventions(stored)
        except DetrtError as error:
            G_LOGGER.critical(str(error))

    def original_runner(self) -> Runner:
        return _OriginalRunner(self._original.runner)

    def candidate_runner(self) -> Runner:
        return self._candidate.runner

    def load_data(self) -> Iterator[Arrays]:
        """Yield the check's images for every runner, at the batch that was asked for or else the usual one."""
        samples, inputs = self._reference.samples, self._candidate.runner.inputs
        ours = self._candidate.samples_of(self._reference)
        asked = self._options.shapes.get(batch_input(inputs), (self._candidate.batch.opt,))[0]
        for images in samples.batches(max(asked, smallest_batch(self._original.inputs))):
            yield ours.feeds(images) | {_ORIGINAL + name: array for name, array in samples.feeds(images).items()}

    def comparison(self) -> CompareOutputs:
        return comparison(self._candidate.precision, reference=self._reference)
