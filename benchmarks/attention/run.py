"""Runs the cases one after another, within a time limit."""

import time
from collections.abc import Sequence
from itertools import product

import torch

from benchmarks.attention.contender import MODES, Contender
from benchmarks.attention.measure import measure
from benchmarks.attention.problems import DTYPES, TRAINED, Problem
from benchmarks.attention.recording import Recording
from benchmarks.attention.results import Case, Entry, Status
from benchmarks.attention.shapes import SHAPES
from benchmarks.attention.timing import Timer
from detrt.errors import first_line


class Runner:
    def __init__(
        self,
        contenders: Sequence[Contender],
        device: torch.device,
        timer: Timer,
        bandwidth: float,
        deadline: float,
        recording: Recording | None,
    ) -> None:
        """`bandwidth` is in bytes a microsecond, and `deadline` is a value of `time.monotonic`."""
        self._contender_modes = list(product(contenders, MODES))
        self._device, self._timer, self._bandwidth, self._deadline = device, timer, bandwidth, deadline
        self._recording = recording
        self._tuned: dict[tuple[object, ...], str] = {}

    def run_case(self, case: Case) -> None:
        """Give the case an entry for every contender and mode, whatever happens."""
        try:
            self._measure(case)
        except RuntimeError as error:  # Out of memory, or a CUDA context that an earlier kernel broke.
            self._mark_remaining(case, "failed", f"the inputs could not be made: {first_line(error)}")
        self._mark_remaining(case, "skipped", "the time limit was reached")

    def _measure(self, case: Case) -> None:
        if time.monotonic() > self._deadline:
            return
        shape = SHAPES[case.shape] if self._device.type == "cuda" else SHAPES[case.shape].shrunk()
        pattern = self._recording if self._recording and case.pattern == TRAINED else case.pattern
        problem = Problem(shape, case.batch, pattern, DTYPES[case.dtype], self._device)
        case.floor = problem.minimum_traffic() / self._bandwidth
        for contender, mode in self._contender_modes:
            if time.monotonic() > self._deadline:
                return
            # A launch shape that was tuned on one pattern of locations serves for the others.
            key = case.shape, case.batch, case.dtype, contender.name, mode
            entry = measure(contender, mode, problem, self._timer, self._tuned.get(key))
            case.entries.append(entry)
            if entry.warm is not None:
                self._tuned[key] = entry.note

    def _mark_remaining(self, case: Case, status: Status, note: str) -> None:
        for contender, mode in self._contender_modes[len(case.entries) :]:
            case.entries.append(Entry(contender.name, contender.is_peer, mode, status, note))
