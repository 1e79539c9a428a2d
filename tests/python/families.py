"""Small models of each of transformers' families, with random weights in which the attention matters."""

import torch
import transformers

from models import SMALL, enliven

SIZE = (128, 128)
STAGES = {"hidden_sizes": [8, 16, 24, 32], "out_indices": [2, 3, 4]}
DECODER = {"d_model": 64, "decoder_layers": 2, "decoder_ffn_dim": 96, "num_queries": 30, "num_labels": 5}


def made(config):
    torch.manual_seed(0)
    return enliven(transformers.AutoModelForObjectDetection.from_config(config), SIZE)


def hybrid(stages=STAGES):
    """These are the sizes of a model that descends from RT-DETR and has an HGNetV2 backbone."""
    backbone = transformers.HGNetV2Config(
        stem_channels=[3, 8, 8],
        stage_in_channels=[8, 8, 16, 24],
        stage_mid_channels=[8] * 4,
        stage_out_channels=stages["hidden_sizes"],
        stage_num_blocks=[1] * 4,
        stage_numb_of_layers=[1] * 4,
        **stages,
    )
    return SMALL | {"backbone_config": backbone, "freeze_backbone_batch_norms": False}


def d_fine(**settings):
    return made(transformers.DFineConfig(decoder_n_points=[3, 6, 3], depth_mult=0.34, **hybrid() | settings))


def pp_doclayout_v2():
    order = {"hidden_size": 32, "num_hidden_layers": 1, "intermediate_size": 32, "coordinate_size": 5, "shape_size": 6}
    classes = {"class_thresholds": [0.0] * 5, "class_order": list(range(5))}
    return made(transformers.PPDocLayoutV2Config(reading_order_config=order, **classes, **hybrid()))


def pp_doclayout_v3():
    sizes = hybrid(STAGES | {"out_indices": [1, 2, 3, 4]})
    return made(transformers.PPDocLayoutV3Config(x4_feat_dim=8, mask_feature_channels=[8, 8], **sizes))


def pp_doclayout_v4():
    return made(transformers.PPDocLayoutV4Config(hidden_size=64, **hybrid()))


def lw_detr():
    backbone = transformers.LwDetrViTConfig(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=128,
        num_windows=4,
        window_block_indices=[0],
        out_indices=[1, 2],
    )
    return made(
        transformers.LwDetrConfig(backbone_config=backbone, projector_scale_factors=[1.0], group_detr=2, **DECODER)
    )


def rf_detr():
    backbone = transformers.RfDetrDinov2Config(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=128,
        patch_size=16,
        num_windows=2,
        out_indices=[1, 2],
    )
    heads = {"decoder_self_attention_heads": 4, "decoder_cross_attention_heads": 16}
    return made(
        transformers.RfDetrConfig(backbone_config=backbone, decoder_n_points=2, group_detr=1, **heads, **DECODER)
    )


def deformable_detr(**settings):
    backbone = transformers.ResNetConfig(embedding_size=8, depths=[1] * 4, layer_type="basic", **STAGES)
    sizes = {"encoder_layers": 1, "encoder_ffn_dim": 96, "two_stage_num_proposals": 30, "disable_custom_kernels": True}
    return made(transformers.DeformableDetrConfig(backbone_config=backbone, **sizes, **DECODER, **settings))


def detr(kind=transformers.DetrConfig, **settings):
    backbone = transformers.ResNetConfig(embedding_size=8, depths=[1] * 4, layer_type="basic", **STAGES)
    return made(kind(backbone_config=backbone, encoder_layers=1, encoder_ffn_dim=96, **DECODER, **settings))


def deimv2_with_dinov3():
    backbone = transformers.DINOv3ViTConfig(
        hidden_size=32, intermediate_size=64, num_hidden_layers=3, num_attention_heads=2, out_indices=[1, 2, 3]
    )
    sizes = SMALL | {"backbone_config": backbone, "encoder_in_channels": [32] * 3, "freeze_backbone_batch_norms": False}
    return made(transformers.Deimv2Config(encoder_has_trailing_conv=False, **sizes))
