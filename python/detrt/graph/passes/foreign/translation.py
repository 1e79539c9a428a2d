"""The part of the translation that needs no shapes, and so is done as a file is read.

ONNX Runtime cannot run these nodes. What is written in their place is both what the matcher reads, and the original
that every check compares with.
"""

from collections import Counter

import onnx_graphsurgeon as gs

from detrt.errors import InputError
from detrt.graph.conversion import at_opset
from detrt.graph.network import Network
from detrt.graph.nodes import (
    FOREIGN_ATTENTION_OPS,
    FOREIGN_OPS,
    MMDEPLOY_SAMPLER,
    display_name,
    is_runnable_domain,
    with_subgraphs,
)
from detrt.graph.report import Translation

_GRID_SAMPLE_OPSET = 16
_RENAMED_MODES_OPSET = 20
"""From this opset on, GridSample's "bilinear" and "bicubic" are called "linear" and "cubic"."""
_PLUGIN_DOMAIN = "trt.plugins"


def translate_foreign_nodes(network: Network) -> None:
    """Raise the opset to one that has GridSample, and rename the nodes that are a standard operator by another name.

    The attention nodes stay until the sizes are fixed. `expand_attention` then replaces them.
    """
    graph = network.graph
    nodes = [node for scope in with_subgraphs(graph) for node in scope.nodes]
    if not (foreign := [node for node in nodes if node.op in FOREIGN_OPS]):
        return
    if unknown := sorted(
        {f"{n.domain}::{n.op}" for n in nodes if not is_runnable_domain(n.domain) and n.op not in FOREIGN_OPS}
    ):
        raise InputError(
            f"the graph has custom operators of which detrt has no definition ({', '.join(unknown)}): "
            "export the model with standard operators in their place"
        )
    opset = max(graph.opset, _GRID_SAMPLE_OPSET)
    counts = Counter(node.op for node in foreign)
    network.report.translations += [Translation(op, count, graph.opset, opset) for op, count in counts.items()]
    for node in foreign:
        node.domain = _PLUGIN_DOMAIN  # ONNX's converter passes over a node only if it is outside the standard domain.
    # The edit ends by sorting the graph that it began with, so the graph is replaced before it.
    network.graph = at_opset(graph, opset, "GridSample")
    with network.edit():
        for scope in with_subgraphs(network.graph):
            for node in scope.nodes:
                if node.op in FOREIGN_ATTENTION_OPS and scope is not network.graph:
                    raise untranslatable(node, "it is inside a branch or a loop")
                if node.op in FOREIGN_OPS - FOREIGN_ATTENTION_OPS:
                    _rename(node, opset)
    drop_unused_domains(network.graph)


def untranslatable(node: gs.Node, reason: str) -> InputError:
    return InputError(f"the {node.op} node {display_name(node)} cannot be translated, because {reason}")


def drop_unused_domains(graph: gs.Graph) -> None:
    used = {node.domain for scope in with_subgraphs(graph) for node in scope.nodes}
    graph.import_domains = [
        entry for entry in graph.import_domains if entry.domain in used or is_runnable_domain(entry.domain)
    ]


def _rename(node: gs.Node, opset: int) -> None:
    if node.op == MMDEPLOY_SAMPLER:
        # The attributes hold the numbers that PyTorch gives to the choices.
        prefix = "bi" if opset < _RENAMED_MODES_OPSET else ""
        attributes = {
            "mode": _choice(node, "interpolation_mode", (f"{prefix}linear", "nearest", f"{prefix}cubic")),
            "padding_mode": _choice(node, "padding_mode", ("zeros", "border", "reflection")),
            "align_corners": _choice(node, "align_corners", (0, 1)),
        }
        node.op, node.attrs = "GridSample", attributes
    else:
        node.op, node.attrs = "InstanceNormalization", {k: v for k, v in node.attrs.items() if k == "epsilon"}
    node.domain = None


def _choice(node: gs.Node, attribute: str, choices: tuple[object, ...]) -> object:
    number = node.attrs.get(attribute, "missing")
    if not (isinstance(number, int) and 0 <= number < len(choices)):
        raise untranslatable(node, f"its {attribute} is {number}, and must be from 0 to {len(choices) - 1}")
    return choices[number]
