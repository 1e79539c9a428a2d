"""Timing all that a `Detector` does with frames in ordinary host memory, by the wall clock."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain, cycle, islice
from typing import Any

from detrt.detection.intake import Reading
from detrt.detection.pipeline import Pipeline
from detrt.engine.backend import session_backend
from detrt.engine.session import Session
from detrt.errors import InputError
from detrt.options import DetectOptions
from detrt.profiling.frame_rate import FrameRate
from detrt.profiling.inputs import Footage, Frame
from detrt.profiling.statistics import summarize
from detrt.profiling.timing import repeat_for
from detrt.shapes import BatchRange


class FrameTimer:
    """Any step raises `InputError` if the engine cannot turn frames into boxes. Closing it leaves the session open."""

    def __init__(self, session: Session[Any], footage: Footage, batch: int) -> None:
        backend = session_backend(session, "the engine", session.work.inputs, BatchRange(batch, batch, batch))
        self._pipeline = Pipeline(backend.borrowed(), footage.conventions)
        self._batch, self._arrays = batch, cycle(footage.arrays)
        # A partial batch would run at another batch size than the one that is being timed.
        self._reading = Reading(footage.frames.channels, fills_batches=True)
        self._streamed_frames, self._stream_seconds, self._calls = 0, 0.0, list[float]()
        if questions := footage.conventions.unknown():
            self.close()
            raise InputError(f"the engine was built without knowing {'; '.join(questions)}")

    def close(self) -> None:
        self._pipeline.close()

    def warm_up(self, seconds: float) -> None:
        """This also allocates the pipeline's buffers, starts its threads and captures the CUDA graph."""
        self._detect(chain.from_iterable(self._batches(seconds)))

    def run(self, seconds: float) -> None:
        """Time a stream for `seconds`, and then single calls for as long. The times add to those of earlier runs."""
        started = time.perf_counter()
        self._streamed_frames += self._detect(chain.from_iterable(self._batches(seconds)))
        self._stream_seconds += time.perf_counter() - started
        for frames in self._batches(seconds):
            started = time.perf_counter()
            self._detect(frames)
            self._calls.append((time.perf_counter() - started) * 1000)

    def result(self) -> FrameRate:
        frames = self._streamed_frames
        return FrameRate(self._batch, frames / self._stream_seconds, frames, summarize(self._calls))

    def _batches(self, seconds: float) -> Iterator[list[Frame]]:
        return (list(islice(self._arrays, self._batch)) for _ in repeat_for(seconds))

    def _detect(self, frames: Iterable[Frame]) -> int:
        """Return the number of frames."""
        return sum(1 for _ in self._pipeline.detect(frames, DetectOptions.threshold, self._reading))
