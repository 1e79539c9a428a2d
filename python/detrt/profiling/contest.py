"""Timing several engines in turns, so that heat and clocks treat them alike."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import Any

from detrt.engine.loading import Loadable
from detrt.engine.manifest import Int8Speed
from detrt.engine.session import Session
from detrt.errors import DetrtError
from detrt.options import TimingOptions
from detrt.profiling.statistics import Timing, Trace, timing_of, warnings_about
from detrt.profiling.timing import Timer
from detrt.progress import Progress
from detrt.tensors import Arrays

_ROUNDS_EACH = 2
"""The number of rounds in which each engine goes first."""


def time_in_turns(
    sessions: Mapping[str, Session[Any]], feeds: Arrays, batch: int, options: TimingOptions, progress: Progress
) -> dict[str, Timing]:
    """Time each session on the same `feeds`. Each gets `options.duration` in all, spread over the rounds."""
    timers = {name: Timer(session) for name, session in sessions.items()}
    pinned = {name: session.allocate(batch) for name, session in sessions.items()}
    traces = {name: Trace() for name in sessions}
    names, rounds = list(sessions), _ROUNDS_EACH * len(sessions)
    for arrays in pinned.values():
        for name, array in arrays.items():
            array[...] = feeds[name]
    for turn in range(rounds):
        progress(f"Timing, round {turn + 1} of {rounds}")
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            timers[name].warm_up(pinned[name], options.warm_up / 1000)
            timers[name].run(pinned[name], options.duration / rounds, traces[name])
    return {name: timing_of(trace, batch) for name, trace in traces.items()}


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
