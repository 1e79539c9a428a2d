"""Replacing each deformable attention subgraph of a model with one node."""

from dataclasses import dataclass

import onnx
import onnx_graphsurgeon as gs

from detrt.errors import InputError
from detrt.graph import onnx_file, portable
from detrt.graph.inputs import fix_batch, fix_sizes, model_inputs
from detrt.graph.matching import RefusalError, match
from detrt.graph.operator import DOMAIN
from detrt.graph.probe import BakedBatchError, Probe
from detrt.graph.rewrite import rewrite
from detrt.graph.sites import find_sites
from detrt.options import SwapAttention
from detrt.progress import Progress, silent
from detrt.shapes import Shapes, format_shape

INLINED_KEY = "detrt.inlined"
"""Metadata: how many nodes were replaced by their portable body."""


@dataclass(frozen=True)
class LeftAlone:
    """Sampling that stays in the graph."""

    node: str
    reason: str


@dataclass(frozen=True)
class Swapped:
    model: onnx.ModelProto
    """With nodes and their portable definition."""
    nodes: int
    """How many attention layers are ours, counting those that already were."""
    left_alone: list[LeftAlone]
    rewrites: list[str]


def swap_attention(model: onnx.ModelProto, shapes: Shapes, slim: bool = True, progress: Progress = silent) -> Swapped:
    """`shapes` are written into `model` itself; it is otherwise unchanged."""
    fix_sizes(model, shapes)
    try:
        graph, left_alone = _swap(model, progress)
    except BakedBatchError as error:
        name, first = next(iter(model_inputs(model).items()))
        if name not in shapes:
            raise InputError(
                f"the batch axis is named as free, but the graph does not run at every batch ({error}). Export it "
                f"again, or fix the batch at the size it was traced at with --shapes {name}:{format_shape(first.shape)}"
            ) from error
        fix_batch(model, shapes[name][0])
        graph, left_alone = _swap(model, progress)

    nodes = sum(node.domain == DOMAIN for node in graph.nodes) + inlined_nodes(model)
    if not nodes:
        reasons = "; ".join(f"{left.node}: {left.reason}" for left in left_alone)
        raise InputError(
            "found no deformable attention that can be swapped: "
            + (reasons or "the graph has no GridSample (discrete sampling needs no plugin and is not swapped)")
        )
    return Swapped(onnx_file.to_model(graph, like=model), nodes, left_alone, [])


def _swap(model: onnx.ModelProto, progress: Progress) -> tuple[gs.Graph, list[LeftAlone]]:
    progress("Finding the attention")
    graph = onnx_file.to_graph(model)
    if not (sites := find_sites(graph)):
        return graph, []
    probe = Probe(graph, [tensor for site in sites for tensor in site.tensors()])
    matches, reasons = [], {}
    for number, site in enumerate(sites):
        progress(f"Matching attention {number + 1} of {len(sites)}")
        try:
            matches.append(match(site, probe))
        except RefusalError as refusal:
            reasons[number] = str(refusal)
    names = [site.name for site in sites]
    rewrite(graph, matches, probe)
    remaining = [number for number, site in enumerate(sites) if any(node.outputs for node in site.samplers)]
    return graph, [LeftAlone(names[n], reasons.get(n, "its samples have other readers")) for n in remaining]


def inlined_nodes(model: onnx.ModelProto) -> int:
    return sum(int(entry.value) for entry in model.metadata_props if entry.key == INLINED_KEY)


def for_attention(model: onnx.ModelProto, attention: SwapAttention) -> onnx.ModelProto:
    """A swapped model with its nodes and their definition, the nodes alone, or the definition in their place."""
    nodes = sum(node.domain == DOMAIN for node in model.graph.node)
    if attention == "plugin" and inlined_nodes(model):
        raise InputError("the file was swapped with --attention portable and has no plugin nodes: use the original")
    if attention == "both" or not nodes:
        return model
    if attention == "portable":
        result = portable.inlined(model)
        result.metadata_props.add(key=INLINED_KEY, value=str(nodes))
        return result
    result = onnx.ModelProto()
    result.CopyFrom(model)
    portable.remove_functions(result)
    return result
