"""Timing a session's copies and inferences with CUDA events."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from detrt.engine.cuda import on_gpu
from detrt.engine.session import Session
from detrt.profiling.statistics import Trace
from detrt.tensors import Arrays

_MIN_INFERENCES = 10
_IN_FLIGHT = 2
"""One inference is enqueued while the previous one runs, so that the GPU does not wait for Python."""


def repeat_for(seconds: float) -> Iterator[int]:
    """Count inferences from 0 until `seconds` have passed, and at least ten."""
    count, started = 0, time.perf_counter()
    while count < _MIN_INFERENCES or time.perf_counter() - started < seconds:
        yield count
        count += 1


class Timer:
    def __init__(self, session: Session[Any]) -> None:
        self._session = session
        with on_gpu():
            # Each inference has an event at its start, and one after its upload, its launch and its download.
            self._events = [[session.stream.event() for _ in range(4)] for _ in range(_IN_FLIGHT)]

    def warm_up(self, inputs: Arrays, seconds: float) -> None:
        """Run without keeping the times. If the session uses CUDA graphs, this also captures the one for `inputs`."""
        self.run(inputs, seconds, Trace())

    def run(self, inputs: Arrays, seconds: float, trace: Trace) -> Trace:
        """Run for `seconds`, and for at least ten inferences. Add their times to `trace`, and return it."""
        session, stream = self._session, self._session.stream
        in_flight: deque[list[Any]] = deque()
        started = time.perf_counter()

        def collect_oldest() -> None:
            events = in_flight.popleft()
            for times, start, end in zip((trace.upload, trace.gpu, trace.download), events, events[1:], strict=False):
                times.append(stream.milliseconds(start, end))

        with on_gpu():
            for count in repeat_for(seconds):
                if len(in_flight) == _IN_FLIGHT:
                    collect_oldest()
                in_flight.append(events := self._events[count % _IN_FLIGHT])
                stream.record(events[0])
                session.upload(inputs)
                stream.record(events[1])
                launch_started = time.perf_counter()
                session.launch()
                trace.host.append((time.perf_counter() - launch_started) * 1000)
                stream.record(events[2])
                session.download()
                stream.record(events[3])
            while in_flight:
                collect_oldest()
        trace.seconds += time.perf_counter() - started
        return trace
