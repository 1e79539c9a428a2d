"""Time per layer, and its sum for each stage of the detector."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from detrt.graph.operators import ATTENTION_TYPES, PORTABLE_PREFIX

Stage = Literal["backbone", "encoder", "query selection", "deformable attention", "rest of the decoder"]
OTHER, RESIZING = "other", "frame resizing"
_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f\s]|\[ONNX Layer: |$)")


@dataclass(frozen=True)
class Layer:
    name: str
    group: str
    milliseconds: float
    """The mean for one inference."""


@dataclass(frozen=True)
class Group:
    name: str
    layers: int
    milliseconds: float
    share: float


def source_nodes(descriptions: Iterable[str]) -> dict[str, list[str]]:
    """The ONNX nodes of each layer, from the engine inspector's JSON. Without details, that is a bare name."""
    layers = [json.loads(text, strict=False) for text in descriptions]
    return {layer["Name"]: _ONNX_NODE.findall(layer.get("Metadata", "")) for layer in layers if isinstance(layer, dict)}


def _group(nodes: Sequence[str], stages: Mapping[str, Stage]) -> str:
    """A fused layer goes where most of its nodes belong."""
    votes = Counter[str]()
    for node in nodes:
        if any(mark in node for mark in (*ATTENTION_TYPES, PORTABLE_PREFIX)):
            votes["deformable attention"] += 1
        elif node in stages:
            votes[stages[node]] += 1
    return votes.most_common(1)[0][0] if votes else OTHER


def mean_layers(
    reports: Iterable[tuple[str, float]], inferences: int, nodes: Mapping[str, list[str]], stages: Mapping[str, Stage]
) -> list[Layer]:
    """In the order in which they run. `reports` has a name and milliseconds for each layer of each inference."""
    totals = defaultdict[str, float](float)
    for name, milliseconds in reports:
        totals[name] += milliseconds
    return [
        Layer(name, _group(nodes.get(name) or [name], stages), total / inferences) for name, total in totals.items()
    ]


def with_resizing(layers: Sequence[Layer]) -> list[Layer]:
    """In an engine that takes frames, the layers that run before the model's first are those that resize them."""
    first = next((number for number, layer in enumerate(layers) if layer.group != OTHER), 0)
    return [*(replace(layer, group=RESIZING) for layer in layers[:first]), *layers[first:]]


def groups_of(layers: Sequence[Layer]) -> list[Group]:
    total, names = sum(layer.milliseconds for layer in layers), (RESIZING, *get_args(Stage), OTHER)
    times = {name: [x.milliseconds for x in layers if x.group == name] for name in names}
    return [Group(name, len(own), sum(own), sum(own) / (total or 1)) for name, own in times.items() if own]
