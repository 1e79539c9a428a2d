"""Models with random weights in which the attention matters, made and exported by transformers itself."""

import os
import warnings
from collections import Counter
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import torch
from transformers import AutoModelForObjectDetection, RTDetrConfig, RTDetrResNetConfig

from detrt.conventions import Preprocessing
from detrt.detection.resizing import preprocess
from detrt.detection.scenes import draw_scene
from detrt.model.attention import MSDeformableAttention

SMALL = {
    "backbone_config": {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]},
    "encoder_in_channels": [16, 24, 32],
    "encoder_hidden_dim": 32,
    "encoder_ffn_dim": 48,
    "decoder_in_channels": [32, 32, 32],
    "d_model": 64,
    "decoder_attention_heads": 4,
    "decoder_ffn_dim": 96,
    "decoder_layers": 2,
    "num_queries": 30,
    "num_labels": 5,
}
R18 = {
    "backbone_config": {"hidden_sizes": [64, 128, 256, 512], "depths": [2, 2, 2, 2]},
    "encoder_in_channels": [128, 256, 512],
    "hidden_expansion": 0.5,
    "decoder_layers": 3,
    "num_labels": 80,
}
R50 = {"backbone_config": {"layer_type": "bottleneck"}, "num_labels": 80}


def pictures(count, size, seed=5):
    rng = np.random.default_rng(seed)
    scenes = [draw_scene(rng, textured=True) for _ in range(count)]
    return torch.from_numpy(np.stack([preprocess(scene.image, size, Preprocessing()) for scene in scenes]))


@torch.no_grad()
def enliven(model, size=(160, 160), channels=3):
    """Under the stock initialization the attention hardly affects the result, and every check passes."""
    torch.manual_seed(0)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            gain = 0.3 if "bbox" in name else 2 if "sampling_offsets" in name else 1
            module.weight.normal_(std=gain / module.in_features**0.5)
            if module.bias is not None:
                module.bias.add_(torch.randn_like(module.bias) * 0.1)
        elif isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        elif isinstance(module, torch.nn.BatchNorm2d | torch.nn.LayerNorm):
            module.weight.uniform_(0.8, 1.2)
            module.bias.normal_(std=0.1)
    model.eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.train()
    model(pictures(4, size, seed=4)[:, :channels])
    return model.eval()


def transformers_model(sizes=SMALL, family=RTDetrConfig, size=(160, 160), **settings):
    settings = sizes | settings
    backbone = RTDetrResNetConfig(**{"layer_type": "basic"} | settings.pop("backbone_config"), out_indices=[2, 3, 4])
    torch.manual_seed(0)
    config = family(backbone_config=backbone, freeze_backbone_batch_norms=False, **settings)
    return enliven(AutoModelForObjectDetection.from_config(config), size)


class _Outputs(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixel_values, pixel_mask=None):
        outputs = self.model(pixel_values, pixel_mask)
        return outputs.logits, outputs.pred_boxes


def export_module(module, inputs, path, outputs, dynamic=True, opset=17, dynamo=False):
    if dynamo:
        axes = {"dynamic_shapes": [{0: "batch"}] * len(inputs) if dynamic else None, "verbose": False}
    else:
        axes = {"dynamic_axes": {name: {0: "batch"} for name in (*inputs, *outputs)} if dynamic else None}
    with warnings.catch_warnings(), mock.patch.dict(os.environ, TRANSFORMERS_DISABLE_TORCH_CHECK="1"):
        warnings.simplefilter("ignore")
        names = {"input_names": list(inputs), "output_names": outputs}
        torch.onnx.export(
            module.eval(), tuple(inputs.values()), path, opset_version=opset, dynamo=dynamo, **names, **axes
        )
    return path


def export_transformers(model, path, size=(96, 128), batch=2, mask=False, **settings):
    inputs = {"pixel_values": pictures(batch, size)} | ({"pixel_mask": torch.ones(batch, *size).long()} if mask else {})
    return export_module(_Outputs(model), inputs, path, ["logits", "pred_boxes"], **settings)


def run_onnx(model, **feeds):
    """ONNX Runtime's outputs for a model or a file, with nothing of detrt's in between."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source).run(None, {name: np.asarray(x) for name, x in feeds.items()})


def assert_close(actual, expected, tolerance=1e-4):
    for found, wanted in zip(actual, expected, strict=True):
        assert found.shape == wanted.shape
        assert np.abs(np.asarray(found) - np.asarray(wanted)).max() <= tolerance


def operators(model):
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    return Counter(node.op_type for node in model.graph.node)


def shift_half_a_pixel(monkeypatch):
    """Plants a fault in detrt's PyTorch attention: half a pixel of the finest level."""
    sound = MSDeformableAttention._locate

    def shifted(self, reference, offsets, shapes):
        return sound(self, reference, offsets, shapes) + 0.5 / max(shapes[0])

    monkeypatch.setattr(MSDeformableAttention, "_locate", shifted)
