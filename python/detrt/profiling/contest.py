"""Timing several engines in turns, so that heat and clocks treat them alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

from detrt.engine.loading import Loadable
from detrt.engine.manifest import Int8Speed
from detrt.engine.session import Session
from detrt.errors import DetrtError, InputError
from detrt.options import TimingOptions
from detrt.profiling.frame_rate import FrameRate
from detrt.profiling.frame_timing import FrameTimer
from detrt.profiling.inputs import Footage
from detrt.profiling.statistics import Timing, Trace, timing_of, warnings_about
from detrt.profiling.timing import Timer
from detrt.progress import Progress
from detrt.tensors import Arrays

_ROUNDS_EACH = 2
"""The number of rounds in which each engine goes first."""


def _turns(names: Sequence[str], seconds: float, step: str, progress: Progress) -> Iterator[tuple[str, float]]:
    """Yield whose turn it is and how long it lasts. Each gets `seconds` in all, in rounds that rotate who is first."""
    rounds = _ROUNDS_EACH * len(names)
    for number in range(rounds):
        progress(f"{step}, round {number + 1} of {rounds}")
        first = number % len(names)
        yield from ((name, seconds / rounds) for name in (*names[first:], *names[:first]))


def time_in_turns(
    sessions: Mapping[str, Session[Any]], feeds: Arrays, batch: int, options: TimingOptions, progress: Progress
) -> dict[str, Timing]:
    """Time each session on the same `feeds`. Each gets `options.duration` in all, spread over the rounds."""
    timers = {name: Timer(session) for name, session in sessions.items()}
    pinned = {name: session.allocate(batch) for name, session in sessions.items()}
    traces = {name: Trace() for name in sessions}
    for arrays in pinned.values():
        for name, array in arrays.items():
            array[...] = feeds[name]
    for name, seconds in _turns(list(sessions), options.duration, "Timing", progress):
        timers[name].warm_up(pinned[name], options.warm_up / 1000)
        timers[name].run(pinned[name], seconds, traces[name])
    return {name: timing_of(trace, batch) for name, trace in traces.items()}


def time_frames_in_turns(
    sessions: Mapping[str, Session[Any]], footage: Footage, batch: int, options: TimingOptions, progress: Progress
) -> dict[str, FrameRate | str]:
    """Time each session from host frame to boxes. One that gives no boxes has the reason in place of a rate."""
    timers: dict[str, FrameTimer] = {}
    reasons: dict[str, str] = {}
    with ExitStack() as resources:
        for name, session in sessions.items():
            try:
                timer = resources.enter_context(closing(FrameTimer(session, footage, batch)))
                timer.warm_up(options.warm_up / 1000)
                timers[name] = timer
            except InputError as error:
                reasons[name] = str(error)
        for name, seconds in _turns(list(timers), options.duration, "Timing from frames to boxes", progress):
            try:
                timers[name].run(seconds)
            except InputError as error:
                reasons[name] = str(error)
    return {name: reasons.get(name) or timers[name].result() for name in sessions}


def time_int8_against_fp16(
    int8: Loadable,
    build_fp16: Callable[[], Loadable],
    feeds: Arrays,
    batch: int,
    options: TimingOptions,
    progress: Progress,
) -> Int8Speed:
    """The INT8 engine has passed its checks by now, so a failure here is recorded and does not lose it."""
    try:
        engines = {"INT8": int8, "FP16": build_fp16()}
        with ExitStack() as opened:
            sessions = {name: opened.enter_context(closing(engine.open(batch))) for name, engine in engines.items()}
            timings = time_in_turns(sessions, feeds, batch, options, progress)
    except DetrtError as error:
        return Int8Speed(batch, None, None, [str(error)])
    return Int8Speed(batch, timings["INT8"].gpu.median, timings["FP16"].gpu.median, list(warnings_about(timings)))
