"""Choosing the form in which a runtime is given detrt's nodes."""

from detrt.errors import InputError
from detrt.graph.network import Network
from detrt.graph.passes.rewrites.separate_columns import SeparateColumns
from detrt.graph.rule import apply_rule
from detrt.options import SwapAttention
from detrt.progress import Progress


def lower(network: Network, _progress: Progress, form: SwapAttention) -> None:
    """Have the nodes written with their portable body, without it for the plugin, or as that body alone."""
    if form == "plugin" and network.inlined_attention:
        raise InputError("the file was swapped with --attention portable and has no plugin nodes: use the original")
    if form == "portable":
        apply_rule(SeparateColumns(), network)
    network.form = form
