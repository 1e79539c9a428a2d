"""The whole detector: transformers' backbone and hybrid encoder under our head."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoBackbone, RTDetrConfig
from transformers.activations import get_activation
from transformers.models.rt_detr.modeling_rt_detr import (
    RTDetrHybridEncoder,
    RTDetrRepVggBlock,
    build_2d_sinusoidal_position_embedding,
)

from detrt.model.denoising import Target
from detrt.model.head import HeadConfig, RTDETRTransformer


def head_config(config: RTDetrConfig) -> HeadConfig:
    """The head that a transformers configuration describes, for RT-DETR v1 or v2."""
    return HeadConfig(
        num_classes=config.num_labels,
        hidden_dim=config.d_model,
        num_queries=config.num_queries,
        feat_channels=tuple(config.decoder_in_channels),
        num_points=(config.decoder_n_points,) * config.num_feature_levels,
        nhead=config.decoder_attention_heads,
        num_layers=config.decoder_layers,
        dim_feedforward=config.decoder_ffn_dim,
        dropout=config.dropout,
        activation=config.decoder_activation_function,
        cross_attn_method=getattr(config, "decoder_method", "default"),
        offset_scale=getattr(config, "decoder_offset_scale", 0.5),
        learn_query_content=config.learn_initial_query,
        num_denoising=config.num_denoising,
        label_noise_ratio=config.label_noise_ratio,
        box_noise_scale=config.box_noise_scale,
        layer_norm_eps=config.layer_norm_eps,
        batch_norm_eps=config.batch_norm_eps,
    )


class _Positions(nn.Module):
    """The encoder's position embedding, which an export sees as one constant rather than as FP64 operators.

    Upstream used to number a map as if its sides were exchanged, which differs unless it is square.
    """

    def __init__(self, config: RTDetrConfig, exchange_sides: bool) -> None:
        super().__init__()
        self.settings = config.encoder_hidden_dim, config.positional_encoding_temperature
        self.exchange_sides = exchange_sides

    def forward(self, width: int, height: int, device: torch.device, dtype: torch.dtype) -> Tensor:
        rows, columns = (width, height) if self.exchange_sides else (height, width)
        table = build_2d_sinusoidal_position_embedding(int(rows), int(columns), *self.settings)
        return torch.from_numpy(table.numpy()[None]).to(device, dtype)


class RTDETR(nn.Module):
    """`config` gives the backbone and the encoder, and also the head unless `head` is given."""

    def __init__(self, config: RTDetrConfig, head: HeadConfig | None = None, legacy_positions: bool = False) -> None:
        super().__init__()
        if config.encoder_layers and config.encoder_hidden_dim % (heads := config.encoder_attention_heads):
            raise ValueError(
                f"{config.encoder_hidden_dim} channels do not divide into {heads} heads: set --encoder-heads"
            )
        self.config = config
        self.backbone = AutoBackbone.from_config(config.backbone_config)
        width = config.encoder_hidden_dim
        self.input_proj = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width))
            for channels in self.backbone.channels
        )
        self.encoder = RTDetrHybridEncoder(config)
        for block in self.encoder.aifi:
            block.position_embedding = _Positions(config, legacy_positions)
        self.decoder = RTDETRTransformer(head or head_config(config))

    def replace_rep_blocks(self, count: int, *, fused: bool) -> None:
        """Give each of the encoder's fusion layers this many RepVGG blocks, where transformers always makes three.

        A fused block has one convolution in place of two normalized branches.
        """

        def block(width: int) -> nn.Module:
            if not fused:
                return RTDetrRepVggBlock(self.config)
            activation = get_activation(self.config.activation_function)
            return nn.Sequential(OrderedDict(conv=nn.Conv2d(width, width, 3, padding=1), activation=activation))

        for layer in (*self.encoder.fpn_blocks, *self.encoder.pan_blocks):
            layer.bottlenecks = nn.Sequential(*(block(layer.conv1.conv.out_channels) for _ in range(count)))

    def encode(self, images: Tensor) -> list[Tensor]:
        """The feature maps that the head reads."""
        maps = self.backbone(images).feature_maps
        projected = [project(m) for project, m in zip(self.input_proj, maps, strict=True)]
        return self.encoder(projected).last_hidden_state

    def forward(self, images: Tensor, targets: Sequence[Target] | None = None) -> dict[str, Any]:
        return self.decoder(self.encode(images), targets)
