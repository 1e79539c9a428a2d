"""Finding where attention may be: GridSample nodes whose results meet in one weighted sum."""

from dataclasses import dataclass

import onnx_graphsurgeon as gs

from detrt.graph.flow import MOVERS, Flow, is_sequence, producer

_WEIGHTING = frozenset({"Mul", "MatMul", "Einsum"})
_SUMMING = frozenset({"Add", "Sum", "ReduceSum"})
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Neg"})


@dataclass(frozen=True)
class Site:
    """One GridSample for each level, and the tensors at which a node could be cut in, each list earliest first."""

    samplers: list[gs.Node]
    values: list[gs.Tensor]
    geometry: list[gs.Tensor]
    """Candidates for offsets, references and locations."""
    weights: list[gs.Tensor]
    logits: list[gs.Tensor]
    results: list[gs.Tensor]

    @property
    def name(self) -> str:
        return self.samplers[0].name or self.samplers[0].outputs[0].name

    def tensors(self) -> list[gs.Tensor]:
        return [*self.values, *self.geometry, *self.weights, *self.logits, *self.results]


@dataclass(frozen=True)
class _Origin:
    """The samplers, by number, from which a tensor is made, and the weights applied on the way."""

    tensor: gs.Tensor
    samplers: frozenset[int]
    weights: tuple[gs.Tensor, ...] = ()


def find_sites(graph: gs.Graph) -> list[Site]:
    flow = Flow(graph)
    samplers = [node for node in graph.nodes if node.op == "GridSample"]
    origins = {n.outputs[0].name: _Origin(n.outputs[0], frozenset({i})) for i, n in enumerate(samplers)}
    for node in graph.nodes:
        sampled = [origins[tensor.name] for tensor in flow.data(node) if tensor.name in origins]
        others = [tensor for tensor in flow.data(node) if tensor.name not in origins]
        weights = tuple(tensor for origin in sampled for tensor in origin.weights)
        weighs = node.op in _WEIGHTING and len(sampled) == len(others) == 1 and not weights
        if weighs or (sampled and not others and node.op in MOVERS | _SUMMING):
            united = frozenset[int]().union(*(origin.samplers for origin in sampled))
            origins |= {tensor.name: _Origin(tensor, united, (*weights, *others)) for tensor in node.outputs}

    def site(group: frozenset[int]) -> Site:
        nodes = [samplers[i] for i in sorted(group)]
        weighted = [origin for origin in origins.values() if origin.samplers == group and origin.weights]
        weights = flow.before((tensor for origin in weighted for tensor in origin.weights), MOVERS)
        softmaxes = [node for node in map(producer, weights) if node is not None and node.op == "Softmax"]
        return Site(
            nodes,
            values=flow.before((node.inputs[0] for node in nodes), MOVERS),
            geometry=flow.before((node.inputs[1] for node in nodes), MOVERS | _ARITHMETIC),
            weights=weights,
            logits=flow.before((node.inputs[0] for node in softmaxes), MOVERS),
            results=[origin.tensor for origin in weighted if not is_sequence(origin.tensor)],
        )

    groups = {origin.samplers for origin in origins.values()}
    return [site(group) for group in sorted(groups, key=sorted) if not any(group < other for other in groups)]
