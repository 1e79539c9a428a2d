"""Checking a contender, tuning it, and timing it."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from benchmarks.attention.contender import Contender, Missing, Mode, Unsupported
from benchmarks.attention.problems import Job
from benchmarks.attention.results import Entry
from benchmarks.attention.timing import Timer
from detrt.errors import first_line

PRECISE = {torch.float16: 1e-3, torch.float32: 1e-5}
_RIGHT = {torch.float16: 0.1, torch.float32: 1e-3}
"""FP16 coordinates reach 0.05. A sample half a pixel off gives several times the limit."""


def measure(contender: Contender, mode: Mode, job: Job, timer: Timer, tuned: str | None = None) -> Entry:
    """Tries every setting, or only `tuned`. One that is wrong is never timed."""
    blank = Entry(contender.name, contender.is_peer, mode, "failed")
    try:
        settings = contender.settings(job, mode)
        names = [tuned] if tuned is not None and tuned in settings else list(settings)
        trials = [_try(replace(blank, note=name), settings[name], job, timer) for name in names]
        best = min(trials, key=lambda entry: math.inf if entry.warm is None else entry.warm)
        if best.warm is not None:
            best.cold = timer.cold(settings[best.note])
            best.extra_bytes = _extra_bytes(settings[best.note]) if job.device.type == "cuda" else None
        return best
    except (Missing, ImportError) as error:
        return replace(blank, status="missing", note=first_line(error))
    except Unsupported as error:
        return replace(blank, status="unsupported", note=first_line(error))
    except Exception as error:  # Other people's code fails in any way, and the run goes on.
        return replace(blank, note=first_line(error))


def _try(entry: Entry, run: Callable[[], Tensor], job: Job, timer: Timer) -> Entry:
    try:
        error = job.error(run())
        if not error <= _RIGHT[job.value.dtype]:
            note = f"{entry.note} has a relative error of {error:.2g}".strip()
            return replace(entry, status="wrong", note=note, error=error if math.isfinite(error) else None)
        status = "ok" if error <= PRECISE[job.value.dtype] else "imprecise"
        return replace(entry, status=status, error=error, warm=timer.warm(run))  # type: ignore[arg-type]
    except Exception as failure:  # Another setting may still launch.
        return replace(entry, note=first_line(failure))


def _extra_bytes(run: Callable[[], Tensor]) -> int:
    torch.cuda.reset_peak_memory_stats()
    _output = run()
    return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
