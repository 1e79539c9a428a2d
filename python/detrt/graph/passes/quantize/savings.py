"""The time that INT8 is estimated to save on a Jetson Orin NX, and the set of layers that saves the most."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import lil_array

from detrt.graph.analysis.cost import GPUS
from detrt.graph.analysis.dataflow import data_tensors
from detrt.graph.network import Network
from detrt.graph.passes.quantize.layers import Layer, copied_inputs, nodes_by_name

GPU = "Orin NX"
_FP16_BYTES, _INT8_BYTES = 2, 1


@dataclass(frozen=True)
class Conversion:
    """A cost that is paid if any layer of `int8` runs in INT8 while any of `floats` does not."""

    microseconds: float
    int8: frozenset[str]
    floats: frozenset[str | None]
    """None stands for a node that is never INT8."""


@dataclass(frozen=True)
class Savings:
    batch: int
    layers: dict[str, float]
    """Each layer saves this many microseconds if it reads and writes INT8."""
    conversions: list[Conversion]

    def microseconds(self, chosen: frozenset[str]) -> float:
        paid = sum(cost.microseconds for cost in self.conversions if cost.int8 & chosen and cost.floats - chosen)
        return sum(saved for name, saved in self.layers.items() if name in chosen) - paid

    def candidates(self) -> frozenset[str]:
        """Return the layers that save the most time if accuracy is ignored.

        No other layer is needed for the best set under any limit on the damage. The conversions' cost is that of a cut
        through the graph, and so submodular: a set that drops its layers outside of this one saves at least as much.
        """
        return self.best_layers(dict.fromkeys(self.layers, 0.0))

    def best_layers(self, damages: Mapping[str, float], most_damage: float = math.inf) -> frozenset[str]:
        """Solve for the layers that save the most time, while their `damages` add up to `most_damage` at most.

        Each layer and each conversion is a variable of 0 or 1 in an integer program. A layer that is not in `damages`
        is never chosen.
        """
        if not self.layers:
            return frozenset()
        columns = {name: column for column, name in enumerate(self.layers)}
        costs = [-saved for saved in self.layers.values()] + [cost.microseconds for cost in self.conversions]
        pairs = [
            (column, inside, outside)
            for column, cost in enumerate(self.conversions, len(columns))
            for inside in sorted(cost.int8)
            for outside in sorted(cost.floats - {inside}, key=str)
        ]
        rows = lil_array((len(pairs) + 1, len(costs)))
        for row, (column, inside, outside) in enumerate(pairs):
            rows[row, columns[inside]], rows[row, column] = 1, -1
            if outside is not None:
                rows[row, columns[outside]] = -1
        allowed = np.ones(len(costs))
        for name, column in columns.items():
            damage = damages.get(name, math.inf)
            allowed[column] = math.isfinite(damage) and damage <= most_damage
            rows[-1, column] = damage / most_damage if allowed[column] and most_damage else 0
        limits = LinearConstraint(rows.tocsr(), ub=[0] * len(pairs) + [1])
        solved = milp(costs, constraints=limits, integrality=np.ones(len(costs)), bounds=Bounds(0, allowed))
        return frozenset(name for name, column in columns.items() if solved.x[column] > 0.5)


def estimate_savings(network: Network, layers: Sequence[Layer], batch: int) -> Savings:
    """The estimate is for one inference of this many images."""
    gpu, nodes, tensors = GPUS[GPU], nodes_by_name(network.graph), network.graph.tensors()

    def elements(name: str) -> float:
        return network.shapes.size(tensors[name]) * batch / network.shapes.batch

    saved = {}
    for layer in layers:
        weights = nodes[layer.name].inputs[1].values
        moved = weights.size + sum(map(elements, [*(site.tensor for site in layer.sites), *layer.results]))
        work = elements(nodes[layer.name].outputs[0].name) * weights[0].size
        in_int8 = gpu.microseconds(work, _INT8_BYTES * moved, is_int8=True)
        saved[layer.name] = gpu.microseconds(work, _FP16_BYTES * moved) - in_int8

    writers = {name: layer.name for layer in layers for name in layer.results}
    owners = {(site.node, site.position): layer.name for layer in layers for site in layer.sites}
    outputs, data = {tensor.name for tensor in network.graph.outputs}, data_tensors(network.graph)
    conversions = []
    for name, tensor in tensors.items():
        if name not in data or any(map(copied_inputs, tensor.inputs)):
            continue
        readers, writer = frozenset(_readers(tensor, owners, outputs, data)), writers.get(name)
        # An input is cast by a kernel of its own in any case, which can quantize it as well.
        if tensor.inputs and (quantizing := frozenset(filter(None, readers))):
            # The writer can give INT8 only if it is INT8 itself and all read that. Otherwise a kernel makes a copy.
            copy = gpu.microseconds(0, (_FP16_BYTES + _INT8_BYTES) * elements(name))
            conversions.append(Conversion(copy, quantizing, readers | {writer}))
        if writer:
            wider = gpu.microseconds(0, (_FP16_BYTES - _INT8_BYTES) * elements(name)) - gpu.launch_microseconds
            conversions.append(Conversion(min(wider, saved[writer]), frozenset([writer]), readers))
    return Savings(batch, saved, conversions)


def _readers(
    tensor: gs.Tensor, owners: Mapping[tuple[str, int], str], outputs: set[str], data: set[str]
) -> Iterator[str | None]:
    """Yield the layers that read a tensor or a copy of it, and None for any other reader."""
    if tensor.name in outputs:
        yield None
    for node in tensor.outputs:
        if any(tensor is copied for copied in copied_inputs(node)):
            for result in node.outputs:
                yield from _readers(result, owners, outputs, data)
        elif node.outputs[0].name in data:
            yield from (owners.get((node.name, i)) for i, read in enumerate(node.inputs) if read is tensor)
