"""Counting a network's weights and work, to show what compiling it changed."""

import math
from contextlib import suppress

import onnx_graphsurgeon as gs

from detrt.errors import InputError
from detrt.graph.analysis.multiply_adds import multiply_adds
from detrt.graph.network import Network
from detrt.graph.nodes import is_constant, numpy_type, with_subgraphs
from detrt.graph.report import GraphSize


def count_size(network: Network) -> GraphSize:
    """The passes measure the shapes anyway, so this takes little time of its own."""
    scopes, work = with_subgraphs(network.graph), None
    constants = {id(tensor): tensor for scope in scopes for tensor in scope.tensors().values() if is_constant(tensor)}
    if len(scopes) == 1:  # How often a branch or a loop runs is not known.
        with suppress(InputError, KeyError):  # A graph whose shapes cannot all be measured may still build.
            work = multiply_adds(network.graph, network.shapes).total()
    return GraphSize(sum(map(_bytes, constants.values())), work)


def _bytes(constant: gs.Constant) -> int:
    """The values are not read, since that would load them."""
    return int(math.prod(constant.shape) * numpy_type(constant.dtype).itemsize)
