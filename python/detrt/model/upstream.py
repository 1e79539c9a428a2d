"""Loading a `.pth` of the original RT-DETR repository, v1 or v2. It has no settings, so sizes come from its weights."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import RTDetrConfig, RTDetrResNetConfig

from detrt.conventions import Conventions
from detrt.errors import InputError, first_line
from detrt.model.checkpoint import DEFAULT_SIZE, Checkpoint, load_pickled, with_options
from detrt.model.detector import RTDETR
from detrt.model.head import HeadConfig
from detrt.model.names import copy_weights
from detrt.options import ModelOptions
from detrt.shapes import format_shape

_LAYER = "decoder.decoder.layers.0."
_FIRST_STRIDE = 8
_USUAL = HeadConfig()


class _Weights:
    def __init__(self, stored: Any, path: Path) -> None:
        for key in ("ema", "module", "model"):
            if isinstance(stored, Mapping) and isinstance(stored.get(key), Mapping):
                stored = stored[key]
        items = stored.items() if isinstance(stored, Mapping) else ()
        # Saving a DistributedDataParallel wrapper adds the prefix.
        self.tensors = {str(k).removeprefix("module."): v for k, v in items if isinstance(v, Tensor)}
        self.path = path
        if not any(name.startswith(_LAYER + "cross_attn.") for name in self.tensors):
            raise InputError(f"{path} holds no RT-DETR decoder under 'ema', 'model' or at its top level")
        if not any(name.startswith("backbone.res_layers.") for name in self.tensors):
            raise InputError(
                f"{path}: its backbone is not the PResNet of RT-DETR's R18 to R101. "
                "Export it to ONNX with its own repository and pass that file"
            )

    def side(self, name: str, axis: int = 0) -> int:
        if name not in self.tensors:
            raise InputError(f"{self.path}: weights missing: {name}")
        return self.tensors[name].shape[axis]

    def count(self, prefix: str) -> int:
        """The length of a module list."""
        found = (re.match(re.escape(prefix) + r"\.(\d+)\.", name) for name in self.tensors)
        return len({number[1] for number in found if number})


def load_upstream(path: Path, options: ModelOptions) -> Checkpoint:
    weights = _Weights(load_pickled(path), path)
    try:
        config = _encoder_config(weights)
        head, assumed = _head_config(weights, config, options)
        model = RTDETR(config, head, upstream_positions=True)
    except (ValueError, IndexError) as error:
        raise InputError(f"{path}: no model can be made with these settings ({first_line(error)})") from error
    copy_weights(model, weights.tensors, "upstream", str(path))
    if not (size := options.size or _size_of_anchors(weights.tensors.get("decoder.anchors"))):
        size = DEFAULT_SIZE
        assumed.append(f"--size {format_shape(size)}")
    conventions = Conventions(class_count=head.num_classes).with_origin("family default")
    return Checkpoint(model.eval(), size, conventions, [path], assumed)


def _encoder_config(weights: _Weights) -> RTDetrConfig:
    stages = [f"backbone.res_layers.{i}.blocks" for i in range(weights.count("backbone.res_layers"))]
    bottleneck = f"{stages[0]}.0.branch2c.conv.weight" in weights.tensors
    widths = [weights.side(f"{stage}.0.branch2{'c' if bottleneck else 'b'}.conv.weight") for stage in stages]
    backbone = RTDetrResNetConfig(
        embedding_size=weights.side("backbone.conv1.conv1_3.conv.weight"),
        hidden_sizes=widths,
        depths=[weights.count(stage) for stage in stages],
        layer_type="bottleneck" if bottleneck else "basic",
        out_indices=[2, 3, 4],
    )
    width = weights.side("encoder.lateral_convs.0.conv.weight")
    return RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=widths[1:],
        encoder_hidden_dim=width,
        encoder_layers=weights.count("encoder.encoder.0.layers"),
        encoder_ffn_dim=weights.side("encoder.encoder.0.layers.0.linear1.weight"),
        hidden_expansion=weights.side("encoder.fpn_blocks.0.conv1.conv.weight") / width,
    )


def _head_config(weights: _Weights, encoder: RTDetrConfig, options: ModelOptions) -> tuple[HeadConfig, list[str]]:
    """The head, and the defaults taken for what the file does not store, as the options that would set them."""
    levels, layers = weights.count("decoder.input_proj"), weights.count("decoder.decoder.layers")
    all_points = weights.side(_LAYER + "cross_attn.attention_weights.weight")
    assumed = []
    if (scales := weights.tensors.get(_LAYER + "cross_attn.num_points_scale")) is not None:
        heads = all_points // len(scales)
        points: list[int] = []
        while sum(points) < len(scales):
            points.append(max(round(1 / scales[sum(points)].item()), 1))
    else:
        heads = options.heads or _USUAL.nhead
        points = [all_points // (heads * levels)] * levels
        assumed += [] if options.heads else [f"--heads {heads}"]
    if heads * sum(points) != all_points:
        raise ValueError(f"{all_points} points do not divide into {heads} heads and {levels} levels: set --heads")

    learned = "decoder.tgt_embed.weight" in weights.tensors
    queries = weights.side("decoder.tgt_embed.weight") if learned else _USUAL.num_queries
    is_r50_m = encoder.backbone_config.depths[2] == 6 and encoder.hidden_expansion == 0.5 and layers == 6
    eval_idx = 2 if is_r50_m and encoder.backbone_config.layer_type == "bottleneck" else layers - 1
    assumed += [] if learned or options.queries else [f"--queries {queries}"]
    assumed += [] if options.eval_idx is not None else [f"--eval-idx {eval_idx}"]
    assumed += [] if scales is None or options.sampling else ["--sampling default"]
    classes = weights.side("decoder.dec_score_head.0.weight")
    head = HeadConfig(
        num_classes=classes,
        hidden_dim=weights.side(_LAYER + "norm1.weight"),
        num_queries=queries,
        feat_channels=(encoder.encoder_hidden_dim,) * len(encoder.encoder_in_channels),
        num_points=tuple(points),
        nhead=heads,
        num_layers=layers,
        dim_feedforward=weights.side(_LAYER + "linear1.weight"),
        eval_idx=eval_idx,
        learn_query_content=learned,
        agnostic_selection=weights.side("decoder.enc_score_head.weight") != classes,
        num_denoising=_USUAL.num_denoising if "decoder.denoising_class_embed.weight" in weights.tensors else 0,
    )
    return with_options(head, options), assumed


def _size_of_anchors(anchors: Tensor | None) -> tuple[int, int] | None:
    """The image size for which v2 stored its anchors, from their spacing on the first level."""
    if anchors is None:
        return None
    boxes = anchors[0].float().sigmoid()
    centres = boxes[boxes[:, 2] < 0.075, :2]
    width, height = (round(1 / axis.unique().diff().mean().item()) * _FIRST_STRIDE for axis in centres.T)
    return height, width
