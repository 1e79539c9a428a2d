"""Finding the set of layers that saves the most time within a loss of AP, in a few trials of the whole detector."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from detrt.graph.passes.quantize.savings import Savings
from detrt.graph.report import MeasuredLoss

_TRIALS = 5
"""The search goes on beyond this many only while no set has kept the budget."""
_POWER = 2.0
"""The damage that is allowed grows about with this power of the loss, since the damage is a squared error."""
_LEAST_STEP, _LARGEST_STEP = 1.2, 8.0
"""From one trial to the next, the allowed damage changes by a factor between these."""
_LEAST_GAIN = 1.03
"""A set is not worth a trial unless it saves this many times as much as the best so far."""


@dataclass(frozen=True)
class Trial:
    layers: frozenset[str]
    loss: MeasuredLoss


def search(savings: Savings, damages: Mapping[str, float], judge: Callable[[frozenset[str]], MeasuredLoss]) -> Trial:
    """Return the best trial that kept the budget, or else the trial with no layer at all."""
    best: Trial | None = None
    allowed, too_little, too_much, trials = math.inf, 0.0, math.inf, 0
    while best is None or trials < _TRIALS:
        layers = savings.best_layers(damages, allowed)
        if best and savings.microseconds(layers) <= _LEAST_GAIN * savings.microseconds(best.layers):
            break
        trial, trials = Trial(layers, judge(layers)), trials + 1
        damage = sum(damages[name] for name in sorted(layers))
        if not layers or (trial.loss.keeps_budget and math.isinf(allowed)):
            return trial
        if trial.loss.keeps_budget:
            best, too_little = trial, max(damage, allowed)
        elif damage > 0:
            too_much = damage
        else:
            return Trial(frozenset(), judge(frozenset()))
        allowed = math.sqrt(too_little * too_much) if best else damage / _step(trial.loss)
    return best


def _step(loss: MeasuredLoss) -> float:
    """Return by which factor the damage must fall, after a trial that did not keep the budget."""
    excess = (loss.points + loss.standard_error) / loss.limit if loss.limit else math.inf
    return min(max(excess**_POWER, _LEAST_STEP), _LARGEST_STEP) if excess > 1 else _LARGEST_STEP
