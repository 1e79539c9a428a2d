"""Rules, and the one driver that runs them.

A rule is a rewrite in three parts. `find` lists the places that look right, `check` makes sure of one or says why
it is not, and `rewrite` adds nodes that compute the same results in another way. A rule never changes an existing
node. The driver runs the new nodes beside the old ones, and connects them only if the two agree. Otherwise nothing
reads them, and they are removed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from detrt.errors import RunError
from detrt.graph.analysis.dataflow import between
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.analysis.subgraph import extract_subgraph
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import is_constant
from detrt.graph.report import Refusal
from detrt.progress import Progress, silent
from detrt.shapes import Shape

Site = TypeVar("Site")
Match = TypeVar("Match")

_FP16_TOLERANCE = 4e-3
"""An FP16 tensor is always allowed this much, because new weights are rounded once more."""


class RefusalError(Exception):
    """A rule leaves a site as it is. The message says why, and reads well after "because"."""


@dataclass(frozen=True)
class Rewrite:
    """New tensors that are to take the place of old ones, and how to show that they may."""

    replacements: Sequence[tuple[gs.Tensor, gs.Tensor]]
    """Each pair is an old tensor and its replacement."""
    inputs: Sequence[gs.Tensor] = ()
    """The old and the new tensors are both computed from these and from constants."""
    test_values: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The proof fills the inputs of these names with these values, repeated as needed. The others are random."""
    at_batch_one: bool = False
    """A dynamic batch is proven at 2, where images that get mixed show, unless the rule has seen to that itself."""
    test_shapes: Mapping[str, Shape] = field(default_factory=dict)
    """The proof gives the inputs of these names these shapes. A convolution needs only a small map to be proven."""
    tolerance: float = 1e-4
    """The new values may differ from the old by this share of the largest old one."""
    agree: Callable[[NDArray[Any], NDArray[Any]], bool] | None = None
    """If given, this compares the old values with the new in place of the tolerance."""
    count: int = 1
    """How many changes the report counts for it."""


class Rule(ABC, Generic[Site, Match]):
    name: str
    """A refusal names the rule by this."""
    summary: str | None = None
    """The report gives the number of changes before these words. With None it does not list them."""
    needs_predictable_shapes = True
    """Whether the new nodes hold sizes that were measured, which must then be known to hold at every batch size."""

    @abstractmethod
    def find(self, network: Network) -> Iterable[tuple[str, Site]]:
        """List the sites, each after the name of a node by which a user can find it."""

    @abstractmethod
    def check(self, network: Network, site: Site) -> Match:
        """Return all that `rewrite` needs, or raise `RefusalError`."""

    @abstractmethod
    def rewrite(self, editor: Editor, shapes: TensorShapes, match: Match) -> Rewrite:
        """Add the new nodes, which nothing reads yet."""


def apply_rule(rule: Rule[Site, Match], network: Network, progress: Progress = silent) -> None:
    """Apply a rule everywhere in a network, and record in its report what was rewritten and what was refused."""
    while True:
        result = _apply_once(rule, network, progress)
        if rule.summary:
            network.report.count(rule.summary, result.count)
        if not result.postponed:
            break
    others = [refusal for refusal in network.report.refusals if refusal.rule != rule.name]
    network.report.refusals = sorted(others + result.refusals, key=lambda refusal: refusal.rule)


@dataclass
class _Round:
    count: int = 0
    refusals: list[Refusal] = field(default_factory=list)
    postponed: bool = False
    """Whether a rewrite must wait for the next round, because another one changed the same tensor in this one."""


def _apply_once(rule: Rule[Site, Match], network: Network, progress: Progress) -> _Round:
    """Check all sites before editing any, so that the shapes are measured once for all of them."""
    result, matches = _Round(), []
    sites = list(rule.find(network))
    for number, (name, site) in enumerate(sites, 1):
        progress(f"Matching {rule.name} {number} of {len(sites)}")
        try:
            matches.append((name, rule.check(network, site)))
        except RefusalError as refusal:
            result.refusals.append(Refusal(rule.name, name, str(refusal)))
    if not matches:
        return result

    shapes = network.shapes
    has_predictable_shape = network.batch_dependence.has_predictable_shape if rule.needs_predictable_shapes else None
    outputs = {tensor.name for tensor in network.graph.outputs}
    replaced: set[str] = set()
    with network.edit(keeps_shapes=True) as editor:
        for name, match in matches:
            rewrite = rule.rewrite(editor, shapes, match)
            old_names = {old.name for old, _ in rewrite.replacements}
            if not old_names.isdisjoint(replaced):
                result.postponed = True
                continue
            try:
                if has_predictable_shape and not all(map(has_predictable_shape, rewrite.inputs)):
                    raise RefusalError(
                        "its shapes may change with the batch size or the data in ways that are not known"
                    )
                _prove(rewrite, network.graph, shapes)
            except RefusalError as refusal:
                result.refusals.append(Refusal(rule.name, name, str(refusal)))
                continue
            for old, new in rewrite.replacements:
                if is_constant(new) and old.name not in outputs:
                    editor.replace(old, new)
                else:
                    editor.take_over(old, editor.add("Identity", [new]) if is_constant(new) else new)
            replaced |= old_names
            result.count += rewrite.count
    return result


def _prove(rewrite: Rewrite, graph: gs.Graph, shapes: TensorShapes) -> None:
    """Run the old and the new nodes on the same inputs, and raise `RefusalError` unless they agree."""
    compared = [tensor for pair in rewrite.replacements for tensor in pair]
    candidates = {tensor.name: tensor for tensor in rewrite.inputs if not is_constant(tensor)}
    inputs = [tensor for tensor in between(candidates.values(), compared) if tensor.name in candidates]
    measured = {**(shapes.measured_at_one if rewrite.at_batch_one else shapes.measured), **rewrite.test_shapes}
    rng = np.random.default_rng(0)

    def test_values(tensor: gs.Tensor) -> NDArray[Any]:
        if tensor.name in rewrite.test_values:
            # The values are first rounded to the tensor's own type, although the proof computes in FP32.
            return np.resize(rewrite.test_values[tensor.name].astype(tensor.dtype), measured[tensor.name])
        if np.dtype(tensor.dtype).kind == "f":
            return rng.random(measured[tensor.name], np.float32) + np.float32(0.01)  # These are safe to divide by.
        return rng.integers(2, size=measured[tensor.name])

    try:
        run = extract_subgraph(graph, inputs, compared, measured)
        if run is None:
            raise RefusalError("it depends on other tensors than the rewrite takes into account")
        results = run(*map(test_values, inputs))
    except RunError as error:
        raise RefusalError(f"the rewrite does not run ({error})") from error
    for (old, _), expected, actual in zip(rewrite.replacements, results[::2], results[1::2], strict=True):
        tolerance = rewrite.tolerance
        if old.dtype == np.float16:
            # The subgraph ran in FP32, where a value that FP16 cannot hold is still finite.
            with np.errstate(over="ignore"):
                expected, actual = (array.astype(np.float16).astype(np.float32) for array in (expected, actual))
            tolerance = max(tolerance, _FP16_TOLERANCE)
        if expected.shape != actual.shape or not (
            rewrite.agree(expected, actual) if rewrite.agree else _equal_up_to_rounding(expected, actual, tolerance)
        ):
            raise RefusalError(f"the rewrite gives other values for {old.name}")


def _equal_up_to_rounding(expected: NDArray[Any], actual: NDArray[Any], tolerance: float) -> bool:
    """NaN on either side fails. Anchors hold infinity or FP32's maximum, which must match and set no scale."""
    if expected.dtype.kind != "f":
        return np.array_equal(expected, actual)
    ordinary = np.abs(expected) < np.finfo(np.float32).max
    if not ordinary.all():
        if not np.array_equal(expected[~ordinary], actual[~ordinary]):
            return False
        expected, actual = expected[ordinary], actual[ordinary]
    return bool(np.abs(actual - expected).max(initial=0) <= tolerance * np.abs(expected).max(initial=0))
