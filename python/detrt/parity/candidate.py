"""What a check is made of: a graph that runs on the CPU, or an engine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from detrt.conventions import Conventions, Signature, SizeOrder
from detrt.options import Numerics
from detrt.parity.reference import Reference
from detrt.parity.runner import Runner
from detrt.parity.samples import Samples
from detrt.shapes import BatchRange

if TYPE_CHECKING:
    from detrt.graph.network import Network
    from detrt.parity.diagnosis import Culprit
    from detrt.parity.graph_runner import GraphRunner


@dataclass(frozen=True)
class Candidate:
    runner: Runner
    batch: BatchRange
    precision: Numerics
    """This chooses the limits."""
    signature: Signature | None
    """These are the roles of its outputs, if it states them."""
    remedies: tuple[str, ...]
    """These options of `build` would make it in another way, which may not have its fault."""
    graph: "GraphRunner | None" = None
    """A graph, unlike an engine, can be looked into."""
    find_culprit: "Callable[[Callable[[], Network] | None, Reference, int], Culprit | None] | None" = None
    """Given the original's graph, the reference and a failed image, this finds a graph's first wrong tensor."""
    size_order: SizeOrder | None = None
    """This is the order of the sides in its input of sizes, if that is known to it."""
    stored: Conventions | None = None
    """These are the conventions that it holds."""

    def samples_of(self, reference: Reference) -> Samples:
        return reference.samples_for(self.runner.inputs, self.stored.in_graph if self.stored else None, self.size_order)

    def signature_beside(self, reference: Reference) -> Signature | None:
        """Return the signature that reads its boxes as fractions of the same picture as the original's."""
        in_graph = self.stored.in_graph if self.stored and not reference.conventions.in_graph else None
        if self.signature and in_graph and in_graph.extent:
            return replace(self.signature, frame=in_graph.extent)
        return self.signature

    @property
    def kind(self) -> Literal["graph", "engine"]:
        return "graph" if self.graph else "engine"
