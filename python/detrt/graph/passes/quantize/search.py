"""Finding the set of layers that saves the most time within a loss of AP, in a few trials of the whole detector."""

import math
from collections.abc import Callable, Mapping

from detrt.graph.passes.quantize.savings import Savings
from detrt.graph.report import MeasuredLoss

_TRIALS = 4
"""Each trial runs all the judged images. Twice as many are allowed while no set has kept the budget."""
_POWER = 2.0
"""The damage that is allowed grows about with this power of the loss, since the damage is a squared error."""
_LEAST_STEP, _LARGEST_STEP = 1.2, 6.0
"""From one trial to the next, the allowed damage changes by a factor between these."""
_LEAST_GAIN = 1.03
"""A set is not worth a trial unless it saves this many times as much as the best so far."""


def search(
    savings: Savings, damages: Mapping[str, float], judge: Callable[[frozenset[str]], MeasuredLoss]
) -> frozenset[str]:
    """Return the best set that kept the budget when it was judged, or else an empty one.

    The search is over one number, the sum of the layers' damages that a set may have.
    """
    best: frozenset[str] = frozenset()
    allowed, too_little, too_much, trials = math.inf, 0.0, math.inf, 0
    while trials < (_TRIALS if best else 2 * _TRIALS):
        layers = savings.best_layers(damages, allowed)
        if savings.microseconds(layers) <= _LEAST_GAIN * savings.microseconds(best):
            too_little = allowed
        elif (loss := judge(layers)).keeps_budget:
            best, too_little, trials = layers, allowed, trials + 1
        else:
            too_much, trials = sum(damages[name] for name in sorted(layers)), trials + 1
        if too_much <= _LEAST_STEP * too_little:
            break
        allowed = math.sqrt(too_little * too_much) if too_little else too_much / _step(loss)
    return best


def _step(loss: MeasuredLoss) -> float:
    """Return by which factor the damage must fall, after a trial that did not keep the budget."""
    excess = (loss.points + loss.standard_error) / loss.limit if loss.limit else math.inf
    return min(max(excess**_POWER, _LEAST_STEP), _LARGEST_STEP) if excess > 1 else _LARGEST_STEP
