"""Loading a `.pth` of the original RT-DETR repository, v1 or v2. It has no settings, so sizes come from its weights."""

import re
from pathlib import Path

from torch import Tensor
from transformers import RTDetrConfig, RTDetrResNetConfig

from detrt.conventions import Conventions
from detrt.errors import InputError, first_line
from detrt.model.checkpoint import DEFAULT_SIZE, Checkpoint, own_checkpoint, with_options
from detrt.model.detector import RTDETR
from detrt.model.head import HeadConfig
from detrt.model.names import copy_weights
from detrt.model.upstream_clues import find_heads, find_sampling
from detrt.model.upstream_weights import FIRST_LAYER, UpstreamWeights
from detrt.options import ModelOptions
from detrt.shapes import format_shape

_STEM_STRIDE = 4
_USUAL = HeadConfig()
_POSITIONS_CORRECTED = "2026-10-09"
"""Until this day, upstream's encoder numbered its positions as if a map's sides were exchanged."""
_REP_BLOCKS = "encoder.fpn_blocks.0.bottlenecks"
_BRANCH = re.compile(r"\.bottlenecks\.\d+\.conv[12]\.")


def load_upstream(path: Path, options: ModelOptions) -> Checkpoint:
    weights = UpstreamWeights(path)
    positions = options.positions or ("legacy" if weights.date and weights.date < _POSITIONS_CORRECTED else "current")
    # deploy() adds one convolution to each RepVGG block, and leaves the two branches that it replaces unused.
    is_deployed = f"{_REP_BLOCKS}.0.conv.weight" in weights.tensors
    tensors = {name: t for name, t in weights.tensors.items() if not (is_deployed and _BRANCH.search(name))}
    try:
        config, assumed = _encoder_config(weights, options)
        head, assumed_of_head = _head_config(weights, config, options)
        model = RTDETR(config, head, legacy_positions=positions == "legacy")
        model.replace_rep_blocks(weights.count(_REP_BLOCKS), fused=is_deployed)
        size = options.size or _size_of_anchors(tensors.get("decoder.anchors"), config.feat_strides[0])
    except (ValueError, IndexError, ArithmeticError) as error:
        raise InputError(f"{path}: no model can be made with these settings ({first_line(error)})") from error
    copy_weights(model, tensors, "upstream", str(path))
    assumed += assumed_of_head
    if size is None:
        size = DEFAULT_SIZE
        assumed.append(f"--size {format_shape(size)}")
    if size[0] != size[1] and config.encoder_layers and not options.positions:
        assumed.append(f"--positions {positions}")
    return own_checkpoint(model, size, Conventions().with_origin("family default"), [path], assumed)


def _encoder_config(weights: UpstreamWeights, options: ModelOptions) -> tuple[RTDetrConfig, list[str]]:
    """The backbone and the encoder, and the defaults taken for what the file does not store."""
    stages = [f"backbone.res_layers.{i}.blocks" for i in range(weights.count("backbone.res_layers"))]
    bottleneck = f"{stages[0]}.0.branch2c.conv.weight" in weights.tensors
    widths = [weights.side(f"{stage}.0.branch2{'c' if bottleneck else 'b'}.conv.weight") for stage in stages]
    convolution = "0" if "encoder.input_proj.0.0.weight" in weights.tensors else "conv"
    levels = range(weights.count("encoder.input_proj"))
    used = _stages_of([weights.side(f"encoder.input_proj.{i}.{convolution}.weight", 1) for i in levels], widths)
    backbone = RTDetrResNetConfig(
        num_channels=weights.side("backbone.conv1.conv1_1.conv.weight", 1),
        embedding_size=weights.side("backbone.conv1.conv1_3.conv.weight"),
        hidden_sizes=widths,
        depths=[weights.count(stage) for stage in stages],
        layer_type="bottleneck" if bottleneck else "basic",
        out_indices=[stage + 1 for stage in used],
    )
    width = weights.side(f"encoder.input_proj.0.{convolution}.weight")
    blocks = weights.count("encoder.encoder")
    attended = list(options.encoder_levels or levels[len(levels) - blocks :])
    if len(attended) != blocks or not set(attended) <= set(levels):
        raise ValueError(f"--encoder-levels must list {blocks} of the levels 0 to {levels[-1]}")
    heads = options.encoder_heads or _USUAL.nhead
    assumed = [f"--encoder-heads {heads}"] if attended and not options.encoder_heads else []
    # Every published model attends on the last of three levels, which leaves other encoders in doubt.
    if 0 < blocks < len(levels) and (len(levels), blocks) != (3, 1) and not options.encoder_levels:
        assumed.append(f"--encoder-levels {','.join(map(str, attended))}")
    config = RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[widths[stage] for stage in used],
        feat_strides=[_STEM_STRIDE * 2**stage for stage in used],
        encoder_hidden_dim=width,
        encode_proj_layers=attended,
        encoder_attention_heads=heads,
        encoder_layers=weights.count("encoder.encoder.0.layers"),
        encoder_ffn_dim=weights.side("encoder.encoder.0.layers.0.linear1.weight") if attended else width,
        # transformers multiplies by this and rounds down, which must not lose a channel.
        hidden_expansion=(weights.side("encoder.fpn_blocks.0.conv1.conv.weight") + 0.5) / width if used[1:] else 1.0,
    )
    return config, assumed


def _stages_of(channels: list[int], widths: list[int]) -> range:
    """Find the backbone's stages that the encoder reads. They are neighbours, since it doubles each map's size."""
    for first in reversed(range(len(widths))):
        if channels and widths[first : first + len(channels)] == channels:
            return range(first, first + len(channels))
    raise ValueError(f"its encoder reads maps of {channels} channels, and its backbone gives {widths}")


def _head_config(
    weights: UpstreamWeights, encoder: RTDetrConfig, options: ModelOptions
) -> tuple[HeadConfig, list[str]]:
    """The head, and the defaults taken for what the file does not store, as the options that would set them."""
    levels, layers = weights.count("decoder.input_proj"), weights.count("decoder.decoder.layers")
    all_points = weights.side(FIRST_LAYER + "cross_attn.attention_weights.weight")
    assumed = []
    if (scales := weights.tensors.get(FIRST_LAYER + "cross_attn.num_points_scale")) is not None:
        heads = all_points // len(scales)
        points: list[int] = []
        while sum(points) < len(scales):
            points.append(max(round(1 / scales[sum(points)].item()), 1))
    else:
        known_heads = options.heads or find_heads(weights, levels)
        heads = known_heads or _USUAL.nhead
        points = [all_points // (heads * levels)] * levels
        assumed += [] if known_heads else [f"--heads {heads}"]
    if heads * sum(points) != all_points:
        raise ValueError(f"{all_points} points do not divide into {heads} heads and {levels} levels: set --heads")

    learned = "decoder.tgt_embed.weight" in weights.tensors
    queries = weights.side("decoder.tgt_embed.weight") if learned else _USUAL.num_queries
    backbone, width = encoder.backbone_config, encoder.encoder_hidden_dim
    is_r50 = backbone.layer_type == "bottleneck" and list(backbone.depths) == [3, 4, 6, 3]
    is_r50_m = is_r50 and int(encoder.hidden_expansion * width) * 2 == width and layers == 6
    eval_idx = 2 if is_r50_m else layers - 1
    assumed += [] if learned or options.queries else [f"--queries {queries}"]
    assumed += [] if options.eval_idx is not None else [f"--eval-idx {eval_idx}"]
    sampling = "default" if scales is None else find_sampling(weights)  # Only v2 can sample discretely.
    assumed += [] if sampling or options.sampling else ["--sampling default"]
    classes = weights.side("decoder.dec_score_head.0.weight")
    head = HeadConfig(
        num_classes=classes,
        hidden_dim=weights.side(FIRST_LAYER + "norm1.weight"),
        num_queries=queries,
        feat_channels=(encoder.encoder_hidden_dim,) * len(encoder.encoder_in_channels),
        num_points=tuple(points),
        nhead=heads,
        num_layers=layers,
        dim_feedforward=weights.side(FIRST_LAYER + "linear1.weight"),
        eval_idx=eval_idx,
        cross_attn_method=sampling or "default",
        learn_query_content=learned,
        agnostic_selection=weights.side("decoder.enc_score_head.weight") != classes,
        num_denoising=_USUAL.num_denoising if "decoder.denoising_class_embed.weight" in weights.tensors else 0,
    )
    return with_options(head, options), assumed


def _size_of_anchors(anchors: Tensor | None, stride: int) -> tuple[int, int] | None:
    """The image size for which v2 stored its anchors, from their spacing on the first level."""
    if anchors is None:
        return None
    boxes = anchors[0].float().sigmoid()
    centres = boxes[boxes[:, 2] < 0.075, :2]
    width, height = (round(1 / axis.unique().diff().mean().item()) * stride for axis in centres.T)
    return height, width
