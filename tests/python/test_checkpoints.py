"""Loading transformers folders and upstream files, sound and damaged."""

import json
import os
import shutil
from argparse import Namespace
from collections import defaultdict

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import RTDetrConfig, RTDetrResNetConfig

from detrt import InputError, ModelOptions
from detrt.conventions import Preprocessing
from detrt.model.attention import initial_offsets
from detrt.model.detector import RTDETR
from detrt.model.head import HeadConfig, make_anchors
from detrt.model.names import spellings
from detrt.progress import Notice, silent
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


def upstream_model(points=(4, 4, 4), stages=(1, 2, 3), channels=3, blocks=3, legacy_positions=False, **encoder):
    widths = [16, 24, 32, 48]
    backbone = RTDetrResNetConfig(
        num_channels=channels,
        embedding_size=8,
        hidden_sizes=widths,
        depths=[1, 2, 1, 1],
        out_indices=[stage + 1 for stage in stages],
    )
    config = RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[widths[stage] for stage in stages],
        encoder_hidden_dim=32,
        encoder_ffn_dim=24,
        **encoder,
    )
    head = HeadConfig(7, 32, 300, (32,) * len(stages), points, nhead=4, num_layers=2, dim_feedforward=40)
    model = RTDETR(config, head, legacy_positions)
    model.replace_rep_blocks(blocks, fused=False)
    return enliven(model, channels=channels)


@pytest.fixture(scope="module")
def usual_model():
    return upstream_model()


def upstream_weights(model, spelling):
    """As upstream stores them, with the encoder's three projections joined."""
    weights = {spellings(name, "upstream")[spelling]: tensor for name, tensor in model.state_dict().items()}
    attention = "encoder.encoder.0.layers.0.self_attn."
    for kind in ("weight", "bias"):
        weights[f"{attention}in_proj_{kind}"] = torch.cat([weights.pop(f"{attention}{p}_proj.{kind}") for p in "qkv"])
    return weights


@torch.no_grad()
def assert_same_model(checkpoint, model, tolerance=0):
    images = pictures(1, (128, 160))[:, : checkpoint.channels]
    assert_close(checkpoint.model(images).values(), model(images).values(), tolerance)


def test_v2_gives_its_heads_points_and_size_and_prefers_the_average(tmp_path):
    model = upstream_model((3, 6, 3))
    weights = upstream_weights(model, 0)
    weights["decoder.anchors"], weights["decoder.valid_mask"] = make_anchors([(64, 100), (32, 50), (16, 25)])
    torch.save({"model": {k: v * 0 for k, v in weights.items()}, "ema": {"module": weights}}, tmp_path / "v2.pth")
    checkpoint = load(tmp_path / "v2.pth")
    assert checkpoint.size == (512, 800)
    assert checkpoint.assumed == [
        "--encoder-heads 8",
        "--queries 300",
        "--eval-idx 1",
        "--sampling default",
        "--positions current",
    ]
    assert_same_model(checkpoint, model)


def test_v1_states_what_it_assumes_and_takes_options(usual_model, tmp_path):
    model = usual_model
    weights = {k: v for k, v in upstream_weights(model, -1).items() if "num_points_scale" not in k}
    for heads in (None, 4):
        assert_same_model(load(saved(weights, tmp_path), heads=heads), model)
    weights["decoder.decoder.layers.0.cross_attn.sampling_offsets.bias"] = torch.zeros(96)
    torch.save({"model": weights, "ema": None}, tmp_path / "v1.pth")
    assert load(tmp_path / "v1.pth").assumed == [
        "--encoder-heads 8",
        "--heads 8",
        "--queries 300",
        "--eval-idx 1",
        "--size 640x640",
    ]
    assert load(tmp_path / "v1.pth", heads=4).model.decoder.config.nhead == 4
    with pytest.raises(InputError, match="do not divide into 5 heads"):
        load(tmp_path / "v1.pth", heads=5)


@pytest.mark.parametrize("heads", [2, 4, 8, 16])
def test_v1_shows_its_heads_in_the_offsets_that_training_started_from(usual_model, tmp_path, heads):
    weights = {k: v for k, v in upstream_weights(usual_model, -1).items() if "num_points_scale" not in k}
    start = initial_offsets(heads, [16 // heads] * 3)
    drift = 0.3 * start.std() * torch.randn(len(start), generator=torch.Generator().manual_seed(0))
    weights["decoder.decoder.layers.0.cross_attn.sampling_offsets.bias"] = start + drift
    checkpoint = load(saved({"model": weights}, tmp_path))
    assert checkpoint.model.decoder.config.nhead == heads
    assert not any(line.startswith("--heads") for line in checkpoint.assumed)


@pytest.mark.parametrize(
    ("path", "trained", "sampling"),
    [
        ("rtdetrv2_r18vd_dsp_3x_coco.pth", (), "discrete"),
        ("rtdetrv2_r18vd_dsp_3x_coco/last.pth", (), "discrete"),
        ("last.pth", ("attention_weights",), "discrete"),
        ("from_dsp/last.pth", ("attention_weights", "sampling_offsets"), "default"),
        ("roadspeed.pth", (), "default"),
    ],
)
def test_discrete_sampling_shows_in_the_optimizer_or_the_name(usual_model, tmp_path, path, trained, sampling):
    weights = upstream_weights(usual_model, 0)
    content = {"model": weights}
    if trained:
        parameters = [weights[f"decoder.decoder.layers.0.cross_attn.{name}.weight"].clone() for name in trained]
        for parameter in parameters:
            parameter.grad = torch.ones_like(parameter)
        (optimizer := torch.optim.AdamW(parameters)).step()
        content["optimizer"] = optimizer.state_dict()
    (tmp_path / path).parent.mkdir(exist_ok=True)
    assert load(saved(content, tmp_path, path)).model.decoder.config.cross_attn_method == sampling
    assert load(tmp_path / path, sampling="default").model.decoder.config.cross_attn_method == "default"


def saved(content, tmp_path, name="last.ckpt"):
    torch.save(content, tmp_path / name)
    return tmp_path / name


def behind(prefix, weights, factor=1):
    return {prefix + name: tensor * factor for name, tensor in weights.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda w: {"state_dict": behind("model.", w) | {"criterion.weight": torch.ones(2)}},
        lambda w: {"net": behind("module._orig_mod.", w)},
        lambda w: {name.replace("backbone.", "backbone._orig_mod."): tensor for name, tensor in w.items()},
        lambda w: {"state_dict": behind("model.", w, 0) | behind("model_ema.module.", w)},
        lambda w: w | {"ema": behind("", w)} | behind("", w, 0),
        lambda w: {"current_model_state": behind("", w, 0), "state_dict": w},
    ],
    ids=["Lightning", "DDP and compile", "a compiled part", "an average", "an inner average", "Lightning's average"],
)
def test_weights_are_found_under_wrappers(usual_model, tmp_path, wrap):
    assert_same_model(load(saved(wrap(upstream_weights(usual_model, 0)), tmp_path)), usual_model)


def test_two_models_in_a_file_are_not_chosen_between(usual_model, tmp_path):
    weights = upstream_weights(usual_model, 0)
    with pytest.raises(InputError, match=r"several models, under 'teacher\.' and 'student\.'"):
        load(saved({"teacher": weights, "student": behind("", weights, 2)}, tmp_path))


def test_objects_beside_the_weights_are_passed_over(usual_model, tmp_path):
    arguments = Namespace(folder=tmp_path, rate=np.float32(1), lists=defaultdict(list, a=[{1}]))
    content = {"args": arguments, "hook": RunsCode(tmp_path / "ran"), "model": upstream_weights(usual_model, 0)}
    assert_same_model(load(saved(content, tmp_path)), usual_model)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("keeps_branches", [True, False])
@torch.no_grad()
def test_weights_saved_after_deploy(usual_model, tmp_path, keeps_branches):
    weights = upstream_weights(usual_model, 0)
    for name, block in usual_model.named_modules():
        if name.split(".")[-2:-1] == ["bottlenecks"]:
            wide, narrow = (torch.nn.utils.fuse_conv_bn_eval(b.conv, b.norm) for b in (block.conv1, block.conv2))
            weights[f"{name}.conv.weight"] = wide.weight + torch.nn.functional.pad(narrow.weight, [1] * 4)
            weights[f"{name}.conv.bias"] = wide.bias + narrow.bias
            branches = (f"{name}.conv1.", f"{name}.conv2.")
            weights = {key: t for key, t in weights.items() if keeps_branches or not key.startswith(branches)}
    fused, images = load(saved(weights, tmp_path)).model, pictures(1, (128, 160))
    assert_close(fused.encode(images), usual_model.encode(images), 1e-3)


def test_another_shape_of_network_on_grey_images(tmp_path):
    settings = {"encode_proj_layers": [2], "encoder_attention_heads": 2, "hidden_expansion": 0.35}
    model = upstream_model((2,) * 5, stages=(0, 1, 2, 3), channels=1, blocks=2, **settings)
    weights = upstream_weights(model, 0)
    weights["decoder.anchors"], _ = make_anchors([(side, side) for side in (32, 16, 8, 4, 2)])
    path = saved(weights, tmp_path)
    assert load(path).assumed[:2] == ["--encoder-heads 8", "--encoder-levels 3"]
    checkpoint = load(path, encoder_heads=2, encoder_levels=(2,))
    assert checkpoint.inputs["images"].shape == (None, 1, 128, 128)
    assert_same_model(checkpoint, model)
    with pytest.raises(InputError, match="do not divide into 5 heads: set --encoder-heads"):
        load(path, encoder_heads=5)
    with pytest.raises(InputError, match="must list 1 of the levels 0 to 3"):
        load(path, encoder_levels=(4,))


def test_a_file_from_before_upstream_corrected_its_positions(tmp_path):
    model = upstream_model(legacy_positions=True)
    weights = upstream_weights(model, 0)
    dated = load(saved({"date": "2025-03-01T12:00:00", "model": weights}, tmp_path), size=(128, 160))
    assert dated.assumed[-1] == "--positions legacy"
    assert_same_model(dated, model)
    assert_same_model(load(saved(weights, tmp_path), positions="legacy"), model)


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        (["model.28.dec_score_head.0.weight"], "yolo export model=.*last.ckpt format=onnx"),
        (["backbone.0.encoder.encoder.embeddings.cls_token"], r"rfdetr.from_checkpoint\('.*last.ckpt'\).export"),
        (["bbox_head.cls_branches.0.weight"], "MMDetection.*tools/deploy.py"),
        (["model.model.decoder.layers.0.encoder_attn.value_proj.bias"], "save_pretrained"),
        (["decoder.pre_bbox_head.layers.0.bias"], "D-FINE.*tools/deployment/export_onnx.py"),
        (["decoder.pre_bbox_head.layers.0.bias", "decoder.decoder.layers.0.swish_ffn.w3.bias"], "DEIMv2"),
        (["decoder.dec_score_head.0.bias", "decoder.query_pos_head.layers.2.bias"], "of DEIM,"),
        (["decoder.decoder.layers.0.cross_attn.sampling_offsets.weight"], "not the PResNet.*tools/export_onnx.py"),
        (["fc.weight"], "no weights of an RT-DETR decoder"),
    ],
)
def test_another_projects_checkpoint_gets_its_export_command(tmp_path, names, advice):
    with pytest.raises(InputError, match=advice):
        load(saved({"model": dict.fromkeys(names, torch.ones(1))}, tmp_path))


def test_paddles_weights_get_its_export_command(tmp_path):
    (tmp_path / "best.pdparams").write_bytes(b"")
    with pytest.raises(InputError, match=r"tools/export_model\.py .*best\.pdparams.*paddle2onnx"):
        load(tmp_path / "best.pdparams")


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


def test_shards_load_as_one_file_does(small_model, small_folder, tmp_path):
    small_model.save_pretrained(tmp_path, max_shard_size="500KB")
    checkpoint, shards = load(tmp_path), sorted(tmp_path.glob("*.safetensors"))
    assert len(shards) > 1
    assert set(shards) < set(checkpoint.files)
    assert_same_model(checkpoint, load(small_folder).model)
    shards[-1].unlink()
    with pytest.raises(InputError, match=f"{shards[-1].name}: No such file"):
        load(tmp_path)
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../model.safetensors"}}')
    with pytest.raises(InputError, match="is not a file of that folder"):
        load(tmp_path)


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


def test_the_hub_is_asked_for_one_copy_of_the_weights(small_model, tmp_path, monkeypatch):
    served, cache = tmp_path / "served", tmp_path / "cache"
    small_model.save_pretrained(served, max_shard_size="500KB")
    needed = sorted(path.name for path in served.iterdir())
    (served / "pytorch_model.bin").touch()
    cache.mkdir()

    def download(hub_id, allow_patterns, cache_dir):
        for path in (path for pattern in allow_patterns for path in served.glob(pattern)):
            shutil.copy(path, cache)
        return cache

    monkeypatch.setattr("detrt.model.transformers_folder.snapshot_download", download)
    assert load("someone/detector").queries == 30
    assert sorted(path.name for path in cache.iterdir()) == needed


def test_options_for_outputs_are_set_aside_with_a_notice(small_folder):
    said = []
    loaded = load_checkpoint(small_folder, ModelOptions(box_format="yxyx"), said.append)
    assert loaded.conventions == load(small_folder).conventions
    (notice,) = (words for words in said if isinstance(words, Notice))
    assert "do not apply" in notice
