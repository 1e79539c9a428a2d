"""The one table of weight names, and the strict copy that follows it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from detrt.errors import InputError

Dialect = Literal["upstream", "transformers"]


class _Row(NamedTuple):
    """A pattern in our names and its spellings elsewhere, the usual one first. No spelling means the same as ours."""

    ours: str
    upstream: tuple[str, ...] = ()
    transformers: tuple[str, ...] = ()


_LAYER = r"^(decoder\.decoder\.layers\.\d+)\."
_AIFI = r"^(encoder\.aifi\.\d+\.layers\.\d+)\."

# Every row that matches applies, in this order.
_TABLE = (
    # The backbone: ours are transformers' names.
    *(_Row(rf"^backbone\.embedder\.embedder\.{i}\.", (rf"backbone.conv1.conv1_{i + 1}.",)) for i in range(3)),
    _Row(r"^backbone\.encoder\.stages\.(\d+)\.layers\.", (r"backbone.res_layers.\1.blocks.",)),
    *(_Row(rf"\.layer\.{i}\.", (f".branch2{letter}.",)) for i, letter in enumerate("abc")),
    _Row(r"\.shortcut\.1\.", (".short.conv.",)),
    _Row(r"\.shortcut\.", (".short.",)),
    _Row(r"\.convolution\.", (".conv.",)),
    _Row(r"\.normalization\.", (".norm.",)),
    _Row(r"^backbone\.", (), ("model.backbone.model.",)),
    # The encoder: ours are transformers' names in memory.
    _Row(_AIFI + r"self_attn\.o_proj", (r"\1.self_attn.out_proj",), (r"\1.self_attn.out_proj", r"\g<0>")),
    _Row(_AIFI + r"mlp\.fc", (r"\1.linear",), (r"\1.fc", r"\g<0>")),
    _Row(_AIFI + "self_attn_layer_norm", (r"\1.norm1",)),
    _Row(_AIFI + "final_layer_norm", (r"\1.norm2",)),
    _Row(r"^encoder\.aifi\.", ("encoder.encoder.",), ("encoder.encoder.", r"\g<0>")),
    _Row(r"^encoder\.", (), ("model.encoder.",)),
    _Row(r"^input_proj\.(\d+)\.0", (r"encoder.input_proj.\1.conv", r"encoder.\g<0>")),
    _Row(r"^input_proj\.(\d+)\.1", (r"encoder.input_proj.\1.norm", r"encoder.\g<0>")),
    _Row(r"^input_proj\.", (), ("model.encoder_input_proj.",)),
    # The head: ours are upstream v2's names.
    _Row(r"^decoder\.input_proj\.(\d+)\.conv", (), (r"model.decoder_input_proj.\1.0",)),
    _Row(r"^decoder\.input_proj\.(\d+)\.norm", (), (r"model.decoder_input_proj.\1.1",)),
    _Row(_LAYER + r"self_attn\.out_proj", (), (r"\g<0>", r"\1.self_attn.o_proj")),
    _Row(_LAYER + r"cross_attn\.num_points_scale", (), (r"\1.encoder_attn.n_points_scale",)),
    _Row(_LAYER + "cross_attn", (), (r"\1.encoder_attn",)),
    _Row(_LAYER + "norm1", (), (r"\1.self_attn_layer_norm",)),
    _Row(_LAYER + "norm2", (), (r"\1.encoder_attn_layer_norm",)),
    _Row(_LAYER + "norm3", (), (r"\1.final_layer_norm",)),
    _Row(_LAYER + "linear", (), (r"\1.fc", r"\1.mlp.fc")),
    _Row(r"^decoder\.enc_output\.proj", (r"\g<0>", "decoder.enc_output.0"), ("model.enc_output.0",)),
    _Row(r"^decoder\.enc_output\.norm", (r"\g<0>", "decoder.enc_output.1"), ("model.enc_output.1",)),
    _Row(r"^decoder\.dec_score_head", (), ("model.decoder.class_embed", "class_embed")),
    _Row(r"^decoder\.dec_bbox_head", (), ("model.decoder.bbox_embed", "bbox_embed")),
    _Row(r"^decoder\.query_pos_head", (), ("model.decoder.query_pos_head",)),
    _Row(r"^decoder\.tgt_embed", (), ("model.weight_embedding",)),
    _Row(r"^decoder\.", (), ("model.",)),
)

# Counters and values that follow from the sizes: a checkpoint may hold them or not.
_OPTIONAL = re.compile(r"\.(num_batches_tracked|n(um)?_points_scale|anchors|valid_mask)$")


@dataclass
class WeightProblems:
    """These are the weights in which a checkpoint and its model disagree."""

    missing: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    misshapen: list[tuple[str, Sequence[int], Sequence[int]]] = field(default_factory=list)
    """Each has its name, the stored shape and the model's."""
    not_finite: list[str] = field(default_factory=list)

    def refuse(self, source: str) -> None:
        """Raise an error that names them, if there are any."""
        problems = {
            "missing": [name for name in self.missing if not _OPTIONAL.search(name)],
            "unused": [name for name in self.unused if not _OPTIONAL.search(name)],
            "of the wrong shape": [f"{name} is {list(has)}, not {list(needs)}" for name, has, needs in self.misshapen],
            "holding NaN or inf": self.not_finite,
        }
        if report := [f"weights {kind}: {_some(names)}" for kind, names in problems.items() if names]:
            raise InputError(f"{source}: " + "; ".join(report))


def spellings(name: str, dialect: Dialect) -> list[str]:
    """What a checkpoint may call one of our weights, the usual spelling first."""
    names = [name]
    for row in _TABLE:
        if replacements := getattr(row, dialect):
            names = list(dict.fromkeys(re.sub(row.ours, new, old) for old in names for new in replacements))
    return names


def _with_separate_projections(weights: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """PyTorch's joint query, key and value projection as three views, which is how transformers stores it."""
    for name, tensor in weights.items():
        module, joint, kind = name.partition(".in_proj_")
        if joint:
            yield from ((f"{module}.{part}_proj.{kind}", t) for part, t in zip("qkv", tensor.chunk(3), strict=False))
        else:
            yield name, tensor


def copy_weights(model: nn.Module, stored: Mapping[str, Tensor], dialect: Dialect, source: str) -> None:
    """Fill `model` from a checkpoint that holds exactly its weights."""
    unused = dict(_with_separate_projections(stored))
    problems = WeightProblems()
    for name, destination in _with_separate_projections(model.state_dict()):
        names = spellings(name, dialect)
        found = next((n for n in names if n in unused), None)
        if found is None:
            problems.missing.append(names[0])
            continue
        tensor = unused.pop(found)
        for alias in names:
            if alias in unused and torch.equal(unused[alias], tensor):
                del unused[alias]
        if tensor.shape != destination.shape:
            problems.misshapen.append((found, tensor.shape, destination.shape))
        elif not destination.copy_(tensor).isfinite().all():
            problems.not_finite.append(found)
    problems.unused = list(unused)
    problems.refuse(source)


def transformers_weights(model: nn.Module) -> dict[str, Tensor]:
    """The model's weights as transformers stores them."""
    weights = _with_separate_projections(model.state_dict())
    return {spellings(name, "transformers")[0]: t.clone() for name, t in weights if not _OPTIONAL.search(name)}


def _some(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
