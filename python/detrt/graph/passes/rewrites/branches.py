"""Fusing a sum of convolutions of one tensor into one convolution.

RepVGG's blocks add a 3x3 convolution, a 1x1 one and sometimes the normalized input. Each smaller kernel fits into the
largest, and the input itself is a kernel with a single 1.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx_graphsurgeon as gs

from detrt.graph.analysis.dataflow import only_reader
from detrt.graph.analysis.shapes import TensorShapes
from detrt.graph.editor import Editor
from detrt.graph.network import Network
from detrt.graph.nodes import comes_from, display_name, is_constant, producer
from detrt.graph.passes.rewrites.channel_scales import ChannelScale, read_channel_scale
from detrt.graph.passes.rewrites.convolution import Convolution, proven_on_a_small_map, read_convolution
from detrt.graph.rule import RefusalError, Rewrite, Rule


@dataclass(frozen=True)
class _Branch:
    """`result` is a convolution of `source`, or else `source` itself after these scales."""

    source: gs.Tensor
    result: gs.Tensor
    convolution: gs.Node | None
    scales: list[ChannelScale]


@dataclass(frozen=True)
class _Sum:
    result: gs.Tensor
    branches: list[_Branch]
    other_terms: list[gs.Tensor]


@dataclass(frozen=True)
class _Fused:
    site: _Sum
    convolution: Convolution


class FuseBranches(Rule[_Sum, _Fused]):
    name = "branches"
    summary = "branches fused into convolutions"
    needs_predictable_shapes = False

    def find(self, network: Network) -> Iterator[tuple[str, _Sum]]:
        graph = network.graph
        for node in graph.nodes:
            if not _is_sum(node) or _is_sum(only_reader(graph, node.outputs[0])):
                continue
            terms = _terms(graph, node)
            if not any(comes_from(term, "Conv") for term in terms):
                continue
            # A term may be a branch of its own input, and also the input that the other branches share.
            by_source: dict[str, list[_Branch]] = defaultdict(list)
            for branch in (branch for term in terms for branch in _as_branches(network, term)):
                by_source[branch.source.name].append(branch)
            branches = max(by_source.values(), key=len)
            if len(branches) > 1 and any(branch.convolution for branch in branches):
                others = [term for term in terms if not any(term is branch.result for branch in branches)]
                yield display_name(node), _Sum(node.outputs[0], branches, others)

    def check(self, network: Network, site: _Sum) -> _Fused:
        shapes, nodes = network.shapes, [branch.convolution for branch in site.branches if branch.convolution]
        convolutions = [convolution for node in nodes if (convolution := read_convolution(node))]
        if len(convolutions) < len(nodes):
            raise RefusalError("a branch is quantized, or is no plain convolution in two dimensions")
        if not all(only_reader(network.graph, node.outputs[0]) for node in nodes):
            raise RefusalError("other nodes read a branch's result too")
        if any(shapes.of(branch.result) != shapes.of(site.result) for branch in site.branches):
            raise RefusalError("its branches give results of different shapes")
        fused = max(convolutions, key=lambda convolution: convolution.weight[0, 0].size)
        identities = [_identity(branch, fused) for branch in site.branches if not branch.convolution]
        for other in [convolution for convolution in convolutions if convolution is not fused] + identities:
            fused = _added(fused, other)
        return _Fused(site, fused)

    def rewrite(self, editor: Editor, shapes: TensorShapes, match: _Fused) -> Rewrite:
        site, total = match.site, match.convolution.add_to(editor)
        for term in site.other_terms:
            total = editor.add("Add", [total, term])
        replacements, source, count = [(site.result, total)], match.convolution.source, len(site.branches) - 1
        if site.other_terms:
            return Rewrite(replacements, [source, *site.other_terms], count=count)
        return proven_on_a_small_map(shapes, [source], replacements, count)


def _is_sum(node: gs.Node | None) -> bool:
    return node is not None and node.op in ("Add", "Sum") and not any(map(is_constant, node.inputs))


def _terms(graph: gs.Graph, node: gs.Node) -> list[gs.Tensor]:
    """List what a sum adds up, looking through the partial sums that nothing else reads."""
    terms = []
    for tensor in node.inputs:
        is_partial_sum = _is_sum(producer(tensor)) and only_reader(graph, tensor)
        terms += _terms(graph, tensor.inputs[0]) if is_partial_sum else [tensor]
    return terms


def _as_branches(network: Network, term: gs.Tensor) -> Iterator[_Branch]:
    """Yield each way to see the term as a branch."""
    yield _Branch(term, term, None, [])
    if comes_from(term, "Conv"):
        yield _Branch(term.inputs[0].inputs[0], term, term.inputs[0], [])
    elif network.shapes.knows(term) and len(shape := network.shapes.of(term)) == 4:
        source, scales = term, list[ChannelScale]()
        while scale := read_channel_scale(producer(source), shape[1]):
            source, scales = scale.source, [scale, *scales]
            yield _Branch(source, term, None, scales)


def _identity(branch: _Branch, like: Convolution) -> Convolution:
    """Write a branch that has no convolution as one with the groups of another."""
    weight = np.tile(np.eye(like.weight.shape[1], dtype=like.weight.dtype), (like.groups, 1))[:, :, None, None]
    identity = Convolution(like.name, like.source, weight, np.zeros_like(like.bias), groups=like.groups)
    for scale in branch.scales:
        identity = scale.after(identity)
    return identity


def _added(large: Convolution, small: Convolution) -> Convolution:
    """Return the convolution that gives the sum of two. The kernel of the first must cover that of the second."""
    if (large.strides, large.groups) != (small.strides, small.groups):
        raise RefusalError("its branches have different strides or groups")
    taps = []
    for axis in (0, 1):
        # These are the small kernel's taps, in pixels from the large kernel's first.
        start = large.pads[axis] - small.pads[axis]
        offsets = start + small.dilations[axis] * np.arange(small.weight.shape[2 + axis])
        positions, remainders = np.divmod(offsets, large.dilations[axis])
        if remainders.any() or positions[0] < 0 or positions[-1] >= large.weight.shape[2 + axis]:
            raise RefusalError("no branch's kernel covers all the others")
        taps.append(positions)
    weight = large.weight.copy()
    weight[:, :, taps[0][:, None], taps[1]] += small.weight
    return replace(large, weight=weight, bias=large.bias + small.bias)
