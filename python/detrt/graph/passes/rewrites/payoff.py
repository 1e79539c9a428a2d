"""Asking the cost model whether a rewrite that trades one kind of work for another is worth making."""

from collections.abc import Sequence
from statistics import geometric_mean

from detrt.graph.analysis.cost import GPUS, Work, total_microseconds
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.rule import RefusalError

_USUAL_BATCHES = (1, 8)
"""Launches count most at the first, and arithmetic and memory traffic at the second."""


def require_payoff(shapes: TensorShapes, old: Sequence[Work], new: Sequence[Work]) -> None:
    """Raise `RefusalError` unless the new kernels are faster than the old. A file may run on any GPU, so all count."""
    has_fixed_batch = shapes.measured_at_one[shapes.batch_input][0] == shapes.batch
    ratio = geometric_mean(
        total_microseconds(new, gpu, batch) / total_microseconds(old, gpu, batch)
        for gpu in GPUS.values()
        for batch in ((shapes.batch,) if has_fixed_batch else _USUAL_BATCHES)
    )
    if ratio >= 1:
        raise RefusalError(f"it would not pay: by estimate its kernels would take {ratio:.2f} times as long")
