"""The pass that applies every rewrite."""

from typing import Any

from detrt.graph.network import Network
from detrt.graph.passes.rewrites.branches import FuseBranches
from detrt.graph.passes.rewrites.chained_convolutions import ChainConvolutions
from detrt.graph.passes.rewrites.channel_scales import FoldChannelScales
from detrt.graph.passes.rewrites.constant_folding import FoldConstants
from detrt.graph.passes.rewrites.expected_values import SumExpectedValues
from detrt.graph.passes.rewrites.inverse_sigmoid import ClipInverseSigmoid
from detrt.graph.passes.rewrites.joined_projections import FoldJoinedProjections
from detrt.graph.passes.rewrites.merged_matmuls import MergeMatmuls
from detrt.graph.passes.rewrites.query_key_biases import AbsorbQueryAndKeyBiases
from detrt.graph.passes.rewrites.selected_rows import SelectRowsFirst
from detrt.graph.passes.rewrites.split_convolutions import SplitConvolutions
from detrt.graph.passes.rewrites.token_rotation import RotateTokens
from detrt.graph.passes.rewrites.token_scores import ScoreWithoutNorm
from detrt.graph.passes.rewrites.unused_parts import DropUnusedParts
from detrt.graph.passes.rewrites.value_bias import MoveValueBias
from detrt.graph.passes.shape_nodes import ResolveShapeNodes
from detrt.graph.rule import Rule, apply_rule
from detrt.progress import Progress

RULES: tuple[Rule[Any, Any], ...] = (
    ResolveShapeNodes(),
    FoldConstants(),
    DropUnusedParts(),
    FoldChannelScales(),
    FuseBranches(),
    SplitConvolutions(),
    ChainConvolutions(),
    FoldJoinedProjections(),
    RotateTokens(),
    ScoreWithoutNorm(),
    SelectRowsFirst(),
    ClipInverseSigmoid(),
    SumExpectedValues(),
    MoveValueBias(),
    AbsorbQueryAndKeyBiases(),
    MergeMatmuls(),
)
"""Each rule prepares the graph for those after it."""


def rewrite_graph(network: Network, progress: Progress) -> None:
    """A file that detrt compiled earlier is left as it is, so that it keeps the choice of `--no-slim`."""
    if not network.compiled:
        progress("Rewriting the graph to do less work")
        for rule in RULES:
            apply_rule(rule, network)
