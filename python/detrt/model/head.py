"""The head around the decoder: from the encoder's feature maps to boxes and logits."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from detrt.model.decoder import MLP, TransformerDecoder, TransformerDecoderLayer
from detrt.model.denoising import Target, denoising_queries
from detrt.options import Sampling


@dataclass(frozen=True)
class HeadConfig:
    """The head's sizes. The defaults are RT-DETR-R18's."""

    num_classes: int = 80
    hidden_dim: int = 256
    num_queries: int = 300
    feat_channels: tuple[int, ...] = (256, 256, 256)
    num_points: tuple[int, ...] = (4, 4, 4)
    """One count for each level. Levels past `feat_channels` are made by halving the last one."""
    nhead: int = 8
    num_layers: int = 3
    dim_feedforward: int = 1024
    dropout: float = 0.0
    activation: str = "relu"
    eval_idx: int = -1
    cross_attn_method: Sampling = "default"
    offset_scale: float = 0.5
    learn_query_content: bool = False
    agnostic_selection: bool = False
    """Queries are selected by one score for all classes."""
    num_denoising: int = 100
    label_noise_ratio: float = 0.5
    box_noise_scale: float = 1.0
    layer_norm_eps: float = 1e-5
    batch_norm_eps: float = 1e-5


def make_anchors(shapes: Sequence[tuple[int, int]]) -> tuple[Tensor, Tensor]:
    """A box on each token, as logits `[1, S, 4]`, and which of them keep clear of the border, `[1, S, 1]`.

    The others hold inf. NumPy does the work so that an export sees two constants.
    """
    levels = []
    for level, (height, width) in enumerate(shapes):
        y, x = np.mgrid[:height, :width].astype(np.float32) + np.float32(0.5)
        side = np.full_like(x, 0.05 * 2**level)
        levels.append(np.stack([x / width, y / height, side, side], -1).reshape(1, -1, 4))
    boxes = np.concatenate(levels, 1)
    valid = ((boxes > 0.01) & (boxes < 0.99)).all(-1, keepdims=True)
    safe = np.where(valid, boxes, np.float32(0.5))
    return torch.from_numpy(np.where(valid, np.log(safe / (1 - safe)), np.float32(np.inf))), torch.from_numpy(valid)


class RTDETRTransformer(nn.Module):
    """Projects the levels, selects queries among their tokens, and decodes them. Loads v1 and v2 weights."""

    def __init__(self, config: HeadConfig) -> None:
        super().__init__()
        self.config = config
        width, classes, layers = config.hidden_dim, config.num_classes, config.num_layers
        extra_levels = len(config.num_points) - len(config.feat_channels)
        convs = [nn.Conv2d(channels, width, 1, bias=False) for channels in config.feat_channels]
        for level in range(extra_levels):
            convs.append(nn.Conv2d(width if level else config.feat_channels[-1], width, 3, 2, 1, bias=False))
        self.input_proj = nn.ModuleList(
            nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(width, config.batch_norm_eps))) for conv in convs
        )
        layer = TransformerDecoderLayer(
            width,
            config.nhead,
            config.dim_feedforward,
            config.dropout,
            config.activation,
            len(config.num_points),
            config.num_points,
            config.cross_attn_method,
            config.offset_scale,
            config.layer_norm_eps,
        )
        self.decoder = TransformerDecoder(width, layer, layers, config.eval_idx)
        if config.num_denoising:
            self.denoising_class_embed = nn.Embedding(classes + 1, width, padding_idx=classes)
        if config.learn_query_content:
            self.tgt_embed = nn.Embedding(config.num_queries, width)
        self.query_pos_head = MLP(4, 2 * width, width, 2)
        self.enc_output = nn.Sequential(
            OrderedDict(proj=nn.Linear(width, width), norm=nn.LayerNorm(width, config.layer_norm_eps))
        )
        self.enc_score_head = nn.Linear(width, 1 if config.agnostic_selection else classes)
        self.enc_bbox_head = MLP(width, width, 4, 3)
        self.dec_score_head = nn.ModuleList(nn.Linear(width, classes) for _ in range(layers))
        self.dec_bbox_head = nn.ModuleList(MLP(width, width, 4, 3) for _ in range(layers))
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        """Scores start at 1%, and boxes on their anchors."""
        for name, parameter in self.named_parameters():
            if "score_head" in name and name.endswith("bias"):
                nn.init.constant_(parameter, -math.log(99))
            elif "bbox_head" in name and ".layers.2." in name:
                nn.init.zeros_(parameter)
            elif name.startswith(("input_proj", "query_pos_head", "enc_output", "tgt_embed")) and parameter.ndim > 1:
                nn.init.xavier_uniform_(parameter)

    def forward(self, feats: Sequence[Tensor], targets: Sequence[Target] | None = None) -> dict[str, Any]:
        """`pred_logits` and `pred_boxes`. Training adds `aux_outputs`, whose last entry is the query selection's,
        and with `targets` also `dn_aux_outputs` and `dn_meta`."""
        config = self.config
        memory, shapes = self.flatten_levels(feats)
        selected, selected_boxes = self.select_queries(memory, shapes)
        tgt, boxes_unact = selected.detach(), selected_boxes.detach()
        if config.learn_query_content:
            tgt = self.tgt_embed.weight.expand_as(tgt)

        noisy = None
        if self.training and targets is not None and config.num_denoising:
            noisy = denoising_queries(
                targets,
                config.num_classes,
                config.num_queries,
                config.num_denoising,
                config.label_noise_ratio,
                config.box_noise_scale,
            )
        if noisy:
            tgt = torch.cat([self.denoising_class_embed(noisy.labels), tgt], dim=1)
            boxes_unact = torch.cat([noisy.boxes_unact, boxes_unact], dim=1)
        boxes, logits = self.decode(tgt, boxes_unact, memory, shapes, noisy.attn_mask if noisy else None)
        if not self.training:
            return _prediction(logits[0], boxes[0])

        first = tgt.shape[1] - config.num_queries
        *earlier, out = map(_prediction, logits[:, :, first:], boxes[:, :, first:])
        out["aux_outputs"] = [*earlier, _prediction(self.enc_score_head(selected), selected_boxes.sigmoid())]
        if noisy:
            out["dn_aux_outputs"] = list(map(_prediction, logits[:, :, :first], boxes[:, :, :first]))
            out["dn_meta"] = noisy.meta
        return out

    def flatten_levels(self, feats: Sequence[Tensor]) -> tuple[Tensor, list[tuple[int, int]]]:
        """The tokens of all levels, `[B, S, C]`, and each level's height and width."""
        maps = [project(feat) for project, feat in zip(self.input_proj, feats, strict=False)]
        last = feats[-1]
        for project in self.input_proj[len(feats) :]:
            last = project(last)
            maps.append(last)
        memory = torch.cat([m.flatten(2).transpose(1, 2) for m in maps], dim=1)
        return memory, [(int(m.shape[2]), int(m.shape[3])) for m in maps]

    def select_queries(self, memory: Tensor, shapes: Sequence[tuple[int, int]]) -> tuple[Tensor, Tensor]:
        """The features and box logits of the tokens with the highest class scores.

        The loss trains those scores towards the box's IoU, which makes this the uncertainty-minimal selection.
        """
        anchors, valid = (t.to(memory) for t in make_anchors(shapes))
        features = self.enc_output(memory * valid)
        best = self.enc_score_head(features).amax(-1).topk(self.config.num_queries, dim=1).indices
        selected = features.gather(1, best.unsqueeze(-1).expand(-1, -1, self.config.hidden_dim))
        return selected, self.enc_bbox_head(selected) + anchors[0][best]

    def decode(
        self,
        tgt: Tensor,
        boxes_unact: Tensor,
        memory: Tensor,
        shapes: Sequence[tuple[int, int]],
        attn_mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Run the decoder with this head's prediction layers."""
        heads = self.dec_bbox_head, self.dec_score_head, self.query_pos_head
        return self.decoder(tgt, boxes_unact, memory, shapes, None, *heads, attn_mask)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: object) -> None:
        """Take v1's numbered `enc_output`, and pass over v2's anchors, which are made for each size."""
        for number, name in enumerate(("proj", "norm")):
            for kind in ("weight", "bias"):
                if (stored := f"{prefix}enc_output.{number}.{kind}") in state_dict:
                    state_dict[f"{prefix}enc_output.{name}.{kind}"] = state_dict.pop(stored)
        for derived in ("anchors", "valid_mask"):
            state_dict.pop(prefix + derived, None)
        super()._load_from_state_dict(state_dict, prefix, *args)


def _prediction(logits: Tensor, boxes: Tensor) -> dict[str, Any]:
    return {"pred_logits": logits, "pred_boxes": boxes}
