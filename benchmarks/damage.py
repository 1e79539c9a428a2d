"""Ways to damage a detector, for `benchmarks/check.py`. Most act on one image's detections, and some on the graph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray
from scipy.special import expit, logit

from detrt.detection.signatures import Detections
from detrt.graph.network import Network
from detrt.graph.nodes import CONVOLUTION_OPS, MATMUL_OPS, is_constant

Choice = Callable[[Detections], NDArray[np.bool_]]
"""This chooses the detections to damage. The result broadcasts against their scores."""
Change = Callable[[Detections], Detections]

_RNG = np.random.default_rng(0)


@dataclass(frozen=True)
class Damage:
    kind: str
    name: str
    change: Change | None = None
    edit: Callable[[Network], None] | None = None
    strikes: Callable[[int, int], bool] | None = None
    """Given a batch size and a place in it, this says whether the image there is damaged. None damages all."""
    batch: int = 8
    """AP is measured at this batch size."""


def _sides(found: Detections) -> NDArray[np.float64]:
    return found.boxes[:, 2:] - found.boxes[:, :2]


def _centred(left: float = -1, top: float = -1, right: float = 2, bottom: float = 2) -> Choice:
    def choose(found: Detections) -> NDArray[np.bool_]:
        centres = found.boxes[:, :2] + _sides(found) / 2
        return np.asarray(((centres >= (left, top)) & (centres < (right, bottom))).all(1, keepdims=True))

    return choose


def _sized(low: float, high: float) -> Choice:
    return lambda found: np.digitize(np.sqrt(np.abs(_sides(found).prod(1, keepdims=True))), (low, high)) == 1


def _scored(low: float, high: float) -> Choice:
    return lambda found: np.digitize(found.scores, (low, high)) == 1


def _of_classes(classes: Sequence[int]) -> Choice:
    def choose(found: Detections) -> NDArray[np.bool_]:
        labels = np.arange(found.scores.shape[1])[None] if found.labels is None else found.labels[:, None]
        return np.isin(labels, classes)

    return choose


def _at_random(share: float) -> Choice:
    return lambda found: _RNG.random((len(found.boxes), 1)) < share


def _all(found: Detections) -> NDArray[np.bool_]:
    return np.ones((len(found.boxes), 1), bool)


def _beyond_the_best(count: int) -> Choice:
    return lambda found: found.scores < np.sort(found.scores, axis=None)[-count]


def _lose(choose: Choice) -> Change:
    return lambda found: replace(found, scores=np.where(choose(found), 0, found.scores))


def _add_to_logits(choose: Choice, mean: float, deviation: float = 0) -> Change:
    def change(found: Detections) -> Detections:
        moved = expit(logit(found.scores) + _RNG.normal(mean, deviation, found.scores.shape))
        return replace(found, scores=np.where(choose(found), moved, found.scores))

    return change


def _move(choose: Choice, *, shift: float = 0, grow: float = 0, jitter: float = 0) -> Change:
    """`shift` is a share of the image, and `grow` and `jitter` are shares of the box."""

    def change(found: Detections) -> Detections:
        chosen = np.broadcast_to(choose(found), found.scores.shape)[
            np.arange(len(found.scores)), found.scores.argmax(1)
        ]
        shares = grow * np.array([-0.5, -0.5, 0.5, 0.5]) + _RNG.normal(0, jitter, found.boxes.shape)
        return replace(found, boxes=found.boxes + chosen[:, None] * (shift + shares * np.tile(_sides(found), 2)))

    return change


def _exchange(first: int, second: int) -> Change:
    def change(found: Detections) -> Detections:
        labels = np.arange(found.scores.shape[1]) if found.labels is None else found.labels
        exchanged = np.select([labels == first, labels == second], [second, first], labels)
        if found.labels is None:
            return replace(found, scores=found.scores[:, exchanged])
        return replace(found, labels=exchanged)

    return change


def output_damages(best_classes: Sequence[int], commonest: int, class_count: int) -> Iterator[Damage]:
    """The `best_classes` have the highest AP. Most are rare, and so are the hardest loss to see for what it costs."""
    regions = {
        "bottom fifth": _centred(top=0.8),
        "bottom tenth": _centred(top=0.9),
        "right tenth": _centred(left=0.9),
        "centre": _centred(0.43, 0.43, 0.57, 0.57),
        "top left corner": _centred(right=0.25, bottom=0.25),
    }
    for name, region in regions.items():
        yield Damage("region", f"{name} lost", _lose(region))
        yield Damage("region", f"{name} shifted by 0.018", _move(region, shift=0.018))
    for name, size in {"small": _sized(0, 0.12), "medium": _sized(0.2, 0.25), "large": _sized(0.5, 9)}.items():
        yield Damage("size", f"{name} lost", _lose(size))
        yield Damage("size", f"{name} 5% larger", _move(size, grow=0.05))
        for shift in (0.004, 0.018):
            yield Damage("size", f"{name} shifted by {shift}", _move(size, shift=shift))
    for share in (0.01, 0.02, 0.05):
        yield Damage("size", f"all {share:.0%} smaller", _move(_all, grow=-share))
        yield Damage("size", f"all jittered by {share:.0%}", _move(_all, jitter=share))
        yield Damage("size", f"all shifted by {share / 10}", _move(_all, shift=share / 10))
    for label in dict.fromkeys([commonest, *best_classes]):
        yield Damage("class", f"class {label} lost", _lose(_of_classes([label])))
        yield Damage("class", f"class {label} 30% larger", _move(_of_classes([label]), grow=0.3))
    yield Damage("class", "two classes exchanged", _exchange(*best_classes[:2]))
    yield Damage("class", "every tenth class lost", _lose(_of_classes(range(1, class_count, 10))))
    for low, high in ((0, 0.1), (0, 0.3), (0.4, 0.5), (0.8, 0.9), (0.9, 2)):
        yield Damage("score", f"scores from {low} to {min(high, 1)} lost", _lose(_scored(low, high)))
    yield Damage("score", "all but the best 5 lost", _lose(_beyond_the_best(5)))
    for deviation in (0.25, 0.5, 1):
        yield Damage("score", f"logits jittered by {deviation}", _add_to_logits(_all, 0, deviation))
    for share in (0.03, 0.1):
        yield Damage("score", f"{share:.0%} lost at random", _lose(_at_random(share)))
        yield Damage("score", f"{share:.0%} made confident", _add_to_logits(_at_random(share), 4))
    for name, change in {"nothing found": _lose(_all), "boxes 5% larger": _move(_all, grow=0.05)}.items():
        yield Damage("batch size", f"{name} but at 1, 4 and 8", change, None, lambda b, _: b not in (1, 4, 8), 5)
        yield Damage("batch size", f"{name} at 7", change, None, lambda batch, _: batch == 7, 7)
        yield Damage("place", f"{name} in the last three of 8", change, None, lambda _, place: place >= 5, 8)
        yield Damage("place", f"{name} in the last of 8", change, None, lambda _, place: place == 7, 8)


def _weights(network: Network) -> list[gs.Constant]:
    layers = (node for node in network.graph.nodes if node.op in CONVOLUTION_OPS | MATMUL_OPS)
    return list({t.name: t for node in layers for t in node.inputs[:2] if is_constant(t)}.values())


def disturb_weights(share: float, start: float = 0, end: float = 1) -> Callable[[Network], None]:
    """Move each weight at random by up to a share of itself, in the layers between two depths from 0 to 1."""

    def edit(network: Network) -> None:
        weights = _weights(network)
        for weight in weights[int(start * len(weights)) : int(end * len(weights)) + 1]:
            factors = 1 + _RNG.uniform(-share, share, weight.values.shape)
            weight.values = (weight.values * factors).astype(weight.values.dtype)

    return edit


def _shift_sampling(layers: slice, pixels: float) -> Callable[[Network], None]:
    def edit(network: Network) -> None:
        with network.edit() as editor:
            for node in network.attention_nodes[layers]:
                shift = np.array([1, 1, 0, 0], np.float32) * pixels / max(node.attrs["level_shapes"])
                node.inputs[3] = editor.add("Add", [node.inputs[3], editor.constant(shift)])

    return edit


def _misread_levels(layers: slice, levels: Callable[[list[int]], list[int]]) -> Callable[[Network], None]:
    def edit(network: Network) -> None:
        for node in network.attention_nodes[layers]:
            node.attrs["point_levels"] = levels(list(node.attrs["point_levels"]))

    return edit


def graph_damages(network: Network) -> Iterator[Damage]:
    for depth in (0.1, 0.5, 0.9):
        yield Damage("layer", f"one layer at depth {depth} off by 50%", edit=disturb_weights(0.5, depth, depth))
    yield Damage("layer", "all weights off by 5%", edit=disturb_weights(0.05))
    if not network.attention_nodes:
        return
    for name, layers in {"first": slice(1), "last": slice(-1, None), "every": slice(None)}.items():
        for pixels in (0.5, 1):
            yield Damage("layer", f"{name} attention samples {pixels} pixels off", edit=_shift_sampling(layers, pixels))
        yield Damage("level", f"{name} attention's levels reversed", edit=_misread_levels(layers, lambda x: x[::-1]))
        yield Damage("level", f"{name} attention reads one level", edit=_misread_levels(layers, lambda x: [0] * len(x)))
