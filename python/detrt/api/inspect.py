"""`detrt inspect`."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import onnx_graphsurgeon as gs

from detrt.conventions import Conventions, Signature
from detrt.detection.signatures import signature_by_names
from detrt.errors import out_of_memory_is_named
from detrt.graph.compile import ATTENTION_PASSES, read_network, run_passes
from detrt.graph.operators import FUSED, Attention
from detrt.graph.passes.attention.swap import original_name
from detrt.graph.report import LeftAlone, Translation
from detrt.options import ModelOptions, Numerics, SwapOptions, validated
from detrt.progress import Progress, silent
from detrt.shapes import Shapes
from detrt.sources.evidence.readings import NAMED_FAMILIES
from detrt.sources.onnx_model import prepare_network
from detrt.tensors import TensorSpec


@dataclass(frozen=True)
class FoundAttention:
    node: str
    swapped: bool
    """Whether it already is a detrt node."""
    form: Literal["fused", "plain"]
    heads: int
    channels: int
    levels: tuple[tuple[int, int], ...]
    points: list[int]
    """There is a count for each level."""


@dataclass(frozen=True)
class Inspection:
    opset: int
    precision: Numerics
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    family: str | None
    """The project whose exports have these outputs."""
    signature: Signature | None
    attention: list[FoundAttention]
    inlined: int
    """This many attention layers were swapped for their portable body."""
    refused: list[LeftAlone]
    conventions: Conventions
    translations: list[Translation]


@out_of_memory_is_named
def inspect(model: str | os.PathLike[str], shapes: Shapes | None = None, progress: Progress = silent) -> Inspection:
    """Say what an ONNX file holds, and what `swap` would find in it. `shapes` gives sizes to dynamic dimensions."""
    sizes = validated(SwapOptions(shapes=dict(shapes or {})), SwapOptions).shapes
    network = read_network(Path(model)).network
    inputs, outputs, precision = network.inputs, network.declared_outputs, network.precision
    swapped_before = {node.name for node in network.attention_nodes}
    prepare_network(network, Path(model), ModelOptions(), sizes)
    conventions = network.conventions or Conventions()
    run_passes(network, ATTENTION_PASSES, progress)
    attention = [_describe(node, node.name in swapped_before) for node in network.attention_nodes]
    signature = signature_by_names(outputs, conventions)
    family = next(
        (name for name, known in NAMED_FAMILIES.items() if signature and known.roles() == signature.roles()), None
    )
    return Inspection(
        network.graph.opset,
        precision,
        inputs,
        outputs,
        family,
        signature,
        attention,
        network.inlined_attention,
        network.report.left_alone(),
        conventions,
        network.report.translations,
    )


def _describe(node: gs.Node, swapped: bool) -> FoundAttention:
    name, attention = node.name if swapped else original_name(node), Attention.from_attributes(node.attrs)
    points = Counter(attention.point_levels)
    form: Literal["fused", "plain"] = "fused" if attention.op_type == FUSED else "plain"
    counts = [points[level] for level in range(len(attention.level_shapes))]
    return FoundAttention(name, swapped, form, attention.heads, attention.channels, attention.level_shapes, counts)
