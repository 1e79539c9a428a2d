"""transformers' detectors at their published sizes, with random weights, exported as a user would export them."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers


def _resnet_18() -> Any:
    sizes = {"hidden_sizes": [64, 128, 256, 512], "depths": [2] * 4}
    return transformers.RTDetrResNetConfig(layer_type="basic", out_indices=[2, 3, 4], **sizes)


def _rt_detr_r18() -> Any:
    sizes = {"encoder_in_channels": [128, 256, 512], "hidden_expansion": 0.5, "decoder_layers": 3}
    return transformers.RTDetrConfig(backbone_config=_resnet_18(), num_labels=80, **sizes)


def _d_fine_s() -> Any:
    backbone = transformers.HGNetV2Config(
        stem_channels=[3, 16, 16],
        stage_in_channels=[16, 64, 256, 512],
        stage_mid_channels=[16, 32, 64, 128],
        stage_out_channels=[64, 256, 512, 1024],
        hidden_sizes=[64, 256, 512, 1024],
        stage_num_blocks=[1, 1, 2, 1],
        stage_numb_of_layers=[3] * 4,
        use_learnable_affine_block=True,
        out_indices=[2, 3, 4],
    )
    encoder = {"encoder_in_channels": [256, 512, 1024], "hidden_expansion": 0.5, "depth_mult": 0.34}
    decoder = {"decoder_layers": 3, "decoder_n_points": [3, 6, 3], "num_labels": 80}
    return transformers.DFineConfig(backbone_config=backbone, **encoder, **decoder)


def _rf_detr_nano() -> Any:
    backbone = transformers.RfDetrDinov2Config(
        hidden_size=384, num_attention_heads=6, image_size=384, patch_size=16, num_windows=2, out_indices=[3, 6, 9, 12]
    )
    return transformers.RfDetrConfig(backbone_config=backbone, decoder_layers=2, decoder_n_points=2, num_labels=91)


MODELS: dict[str, tuple[Callable[[], Any], int]] = {
    "R18": (_rt_detr_r18, 640),
    "R50": (lambda: transformers.RTDetrConfig(num_labels=80), 640),
    "D-FINE-S": (_d_fine_s, 640),
    "RF-DETR-N": (_rf_detr_nano, 384),
}
"""Each name has a function that gives the model's configuration, and the side of its square images."""


class _Detector(torch.nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.model = transformers.AutoModelForObjectDetection.from_config(config)
        modules: list[Any] = list(self.modules())
        for module in modules:
            if hasattr(module, "interpolate_pos_encoding"):
                # At the model's own size this changes nothing, and the exporter cannot write its bicubic resize.
                module.interpolate_pos_encoding = lambda *_, table=module.position_embeddings: table
            elif isinstance(module, torch.nn.BatchNorm2d):
                module.weight.fill_(1)  # Some start near zero, and FP16 could not hold the weights that they scale.
        # An exporter merges equal weights, and TensorRT drops zeros. Frozen batch norms keep theirs in buffers.
        for name, tensor in self.state_dict().items():
            if name.endswith(("weight", "bias", "scale")) and not name.endswith("points_scale"):
                tensor.add_(torch.randn_like(tensor) * 0.01)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self.model(images)
        return outputs.logits, outputs.pred_boxes


@torch.no_grad()
def export(name: str, path: Path) -> Path:
    """Write one of the `MODELS` with TorchScript's exporter and a dynamic batch."""
    config, side = MODELS[name]
    model, images = _Detector(config()).eval(), torch.zeros(2, 3, side, side)
    settings: dict[str, Any] = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch"}}}
    with warnings.catch_warnings(), mock.patch.dict(os.environ, TRANSFORMERS_DISABLE_TORCH_CHECK="1"):
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (images,), path, opset_version=17, dynamo=False, **settings)
    return path
