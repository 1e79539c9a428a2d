"""Loading transformers folders and upstream files, sound and damaged."""

import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import RTDetrConfig, RTDetrResNetConfig

from detrt import InputError, ModelOptions
from detrt.conventions import Preprocessing
from detrt.model.detector import RTDETR
from detrt.model.head import HeadConfig, make_anchors
from detrt.model.names import spellings
from detrt.progress import silent
from detrt.sources.checkpoints import load_checkpoint
from models import assert_close, enliven, pictures


def load(model, **options):
    return load_checkpoint(model, ModelOptions(**options), silent)


@pytest.fixture
def folder(small_folder, tmp_path):
    return shutil.copytree(small_folder, tmp_path / "model")


@pytest.mark.parametrize(
    ("ours", "upstream"),
    [
        ("backbone.embedder.embedder.2.convolution.weight", "backbone.conv1.conv1_3.conv.weight"),
        (
            "backbone.encoder.stages.1.layers.0.layer.2.normalization.bias",
            "backbone.res_layers.1.blocks.0.branch2c.norm.bias",
        ),
        (
            "backbone.encoder.stages.1.layers.0.shortcut.1.convolution.weight",
            "backbone.res_layers.1.blocks.0.short.conv.conv.weight",
        ),
        (
            "backbone.encoder.stages.0.layers.0.shortcut.convolution.weight",
            "backbone.res_layers.0.blocks.0.short.conv.weight",
        ),
        ("input_proj.1.1.running_var", "encoder.input_proj.1.norm.running_var"),
        ("input_proj.1.1.running_var", "encoder.input_proj.1.1.running_var"),
        ("encoder.aifi.0.layers.0.mlp.fc2.bias", "encoder.encoder.0.layers.0.linear2.bias"),
        ("encoder.aifi.0.layers.0.final_layer_norm.bias", "encoder.encoder.0.layers.0.norm2.bias"),
        ("decoder.enc_output.norm.bias", "decoder.enc_output.1.bias"),
        ("decoder.decoder.layers.2.cross_attn.value_proj.bias", "decoder.decoder.layers.2.cross_attn.value_proj.bias"),
    ],
)
def test_upstream_names(ours, upstream):
    assert upstream in spellings(ours, "upstream")


def upstream_model(points):
    backbone = RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[16, 16, 32, 48], depths=[1, 2, 1, 1], out_indices=[2, 3, 4]
    )
    config = RTDetrConfig(
        backbone_config=backbone, encoder_in_channels=[16, 32, 48], encoder_hidden_dim=32, encoder_ffn_dim=24
    )
    head = HeadConfig(7, 32, 300, (32, 32, 32), points, nhead=4, num_layers=2, dim_feedforward=40)
    return enliven(RTDETR(config, head))


def upstream_weights(model, spelling):
    """As upstream stores them, with the encoder's three projections joined."""
    weights = {spellings(name, "upstream")[spelling]: tensor for name, tensor in model.state_dict().items()}
    attention = "encoder.encoder.0.layers.0.self_attn."
    for kind in ("weight", "bias"):
        weights[f"{attention}in_proj_{kind}"] = torch.cat([weights.pop(f"{attention}{p}_proj.{kind}") for p in "qkv"])
    return weights


@torch.no_grad()
def assert_same_model(checkpoint, model):
    images = pictures(1, (128, 160))
    assert_close(checkpoint.model(images).values(), model(images).values(), 0)


def test_v2_gives_its_heads_points_and_size_and_prefers_the_average(tmp_path):
    model = upstream_model((3, 6, 3))
    weights = upstream_weights(model, 0)
    weights["decoder.anchors"], weights["decoder.valid_mask"] = make_anchors([(64, 100), (32, 50), (16, 25)])
    torch.save({"model": {k: v * 0 for k, v in weights.items()}, "ema": {"module": weights}}, tmp_path / "v2.pth")
    checkpoint = load(tmp_path / "v2.pth")
    assert checkpoint.size == (512, 800)
    assert checkpoint.assumed == ["--queries 300", "--eval-idx 1", "--sampling default"]
    assert_same_model(checkpoint, model)


def test_v1_states_what_it_assumes_and_takes_options(tmp_path):
    model = upstream_model((4, 4, 4))
    weights = {k: v for k, v in upstream_weights(model, -1).items() if "num_points_scale" not in k}
    torch.save({"model": weights, "ema": None}, tmp_path / "v1.pth")
    assert load(tmp_path / "v1.pth").assumed == ["--heads 8", "--queries 300", "--eval-idx 1", "--size 640x640"]
    assert_same_model(load(tmp_path / "v1.pth", heads=4), model)
    with pytest.raises(InputError, match="do not divide into 5 heads"):
        load(tmp_path / "v1.pth", heads=5)


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_checkpoint_runs_no_code(tmp_path):
    torch.save({"model": RunsCode(tmp_path / "ran")}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="runs no code"):
        load(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda w: w.pop("model.decoder.layers.1.encoder_attn.value_proj.bias"),
            "missing: .*1.encoder_attn.value_proj.bias",
        ),
        (lambda w: w.update({"model.extra.weight": torch.ones(1)}), "unused: model.extra.weight"),
        (lambda w: w.update({"model.enc_score_head.bias": torch.ones(9)}), r"enc_score_head.bias is \[9\], not \[5\]"),
        (lambda w: w["model.enc_score_head.bias"].fill_(torch.nan), "NaN or inf: model.enc_score_head.bias"),
    ],
)
def test_a_bad_weight_is_named(folder, damage, message):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    damage(weights)
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(InputError, match=message):
        load(folder)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", None, "config.json: No such file"),
        ("config.json", b'{"model_type": "rt_d', "config.json: Invalid JSON"),
        ("config.json", b'{"model_type": "bert"}', "holds a bert model"),
        ("config.json", b'{"model_type": "rt_detr", "d_model": "wide"}', "d_model"),
        ("config.json", b'{"model_type": "rt_detr", "d_model": 800000}', "weights would take"),
        ("config.json", b'{"model_type": "rt_detr", "decoder_layers": 100000000}', "more than 256 layers"),
        ("config.json", b'{"model_type": "rt_detr", "num_labels": 1000000000}', "more than 100000 classes"),
        ("model.safetensors", None, "model.safetensors: No such file"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1", "cut short or damaged"),
        ("preprocessor_config.json", b'{"size": {"height": -1}}', "size: height"),
    ],
)
def test_a_bad_file_is_named(folder, file, content, message):
    (folder / file).unlink()
    if content is not None:
        (folder / file).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(folder)


def test_the_description_follows_the_folder(folder):
    config = json.loads((folder / "config.json").read_text())
    config |= {"use_focal_loss": False, "id2label": {"4": "none", "1": "b", "0": "é", "3": "d", "2": "c"}}
    (folder / "config.json").write_text(json.dumps(config, ensure_ascii=False), encoding="utf-8-sig")
    processor = {
        "size": {"max_height": 160, "max_width": 192},
        "resample": 3,
        "do_normalize": True,
        "image_std": [1, 2, 3],
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    checkpoint = load(folder)
    assert checkpoint.size == (160, 192)
    assert checkpoint.conventions.scores == "softmax"
    assert checkpoint.conventions.class_names == ("é", "b", "c", "d", "none")
    assert checkpoint.conventions.preprocessing == Preprocessing(
        "pad", "bicubic", 1 / 255, (0.485, 0.456, 0.406), (1, 2, 3)
    )


def test_a_hub_id_loads_what_the_hub_client_has(small_folder, tmp_path, monkeypatch):
    repository = tmp_path / "models--someone--detector"
    shutil.copytree(small_folder, repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert load("someone/detector").size == (96, 128)
    with pytest.raises(InputError, match="someone/else is no file or folder here"):
        load("someone/else")
