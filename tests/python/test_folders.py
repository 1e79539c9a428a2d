"""Folders of the families that run in transformers' own code, against that code's outputs."""

import json
import shutil
from functools import cache

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import detrt
import families
from detrt import ExportOptions, InputError, MachineError, ModelOptions, requirements
from detrt.model.families import FAMILIES
from detrt.model.runner import TorchRunner
from detrt.model.transformers_folder import load_folder
from families import SIZE
from models import assert_close, operators, run_onnx

MAKERS = {
    "conditional_detr": lambda: families.detr(transformers.ConditionalDetrConfig),
    "d_fine": families.d_fine,
    "dab-detr": lambda: families.detr(transformers.DabDetrConfig, hidden_size=64),
    "deformable_detr": lambda: families.deformable_detr(two_stage=True, with_box_refine=True),
    "deimv2": families.deimv2_with_dinov3,
    "detr": families.detr,
    "lw_detr": families.lw_detr,
    "pp_doclayout_v2": families.pp_doclayout_v2,
    "pp_doclayout_v3": families.pp_doclayout_v3,
    "pp_doclayout_v4": families.pp_doclayout_v4,
    "rf_detr": families.rf_detr,
    "table-transformer": lambda: families.detr(transformers.TableTransformerConfig),
}
WIDE = (128, 192)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives a family's model and its folder, which are made once."""

    @cache
    def save(family):
        model, folder = MAKERS[family](), tmp_path_factory.mktemp(family)
        model.save_pretrained(folder)
        return model, folder

    return save


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def load(folder, **options):
    return load_folder(folder, ModelOptions(**{"size": SIZE} | options))


def noise_and_mask(batch, size):
    """Flat pictures give many tokens the same score, and rounding then decides which become queries."""
    mask = torch.ones(batch, *size)
    mask[0, :, 80:] = mask[-1, 96:] = 0
    return torch.rand(batch, 3, *size, generator=torch.Generator().manual_seed(0)), mask


def edited(folder, tmp_path, **settings):
    copy = shutil.copytree(folder, tmp_path / "model")
    (copy / "config.json").write_text(json.dumps(json.loads((copy / "config.json").read_text()) | settings))
    return copy


@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder_gives_what_transformers_gives(saved, family):
    model, folder = saved(family)
    checkpoint, (images, mask) = load(folder, resize="pad"), noise_and_mask(1, SIZE)
    expected = model(images, mask.long())
    assert checkpoint.takes_mask == (not torch.equal(expected.logits, model(images).logits))
    assert (checkpoint.queries, checkpoint.conventions.class_count) == expected.logits.shape[1:]
    feeds = dict(zip(checkpoint.inputs, (images.numpy(), mask.numpy()), strict=False))
    with TorchRunner(checkpoint) as runner:
        logits, boxes = (torch.tensor(array[0]) for array in runner.infer(feeds).values())
    wanted_logits, wanted_boxes = expected.logits[0], expected.pred_boxes[0]
    if family == "pp_doclayout_v4":
        x, y = (wanted_boxes[:, [axis]] + wanted_boxes[:, 2 + axis :: 2] - 0.5 for axis in (0, 1))
        left, top, right, bottom = x.amin(1), y.amin(1), x.amax(1), y.amax(1)
        wanted_boxes = torch.stack([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top], 1)
    rows, wanted_rows = logits[:, 0].argsort(), wanted_logits[:, 0].argsort()
    assert_close([logits[rows], boxes[rows]], [wanted_logits[wanted_rows], wanted_boxes[wanted_rows]])


@pytest.mark.parametrize(("family", "layers"), [("d_fine", 2), ("rf_detr", 2), ("deformable_detr", 3), ("detr", 0)])
def test_an_export_is_swapped_and_keeps_its_batch_and_its_mask_free(saved, tmp_path, family, layers):
    model, folder = saved(family)
    exported = detrt.export(folder, tmp_path / "model.onnx", ExportOptions(model=ModelOptions(size=WIDE)))
    assert list(exported.inputs) == (["images", "pixel_mask"] if layers != 2 else ["images"])
    path = detrt.swap(exported.output, tmp_path / "swapped.onnx").output if layers else exported.output
    assert (operators(path)["MSDeformableAttention"], operators(path)["GridSample"]) == (layers, 0)
    for batch in (1, 3):
        feeds = dict(zip(exported.inputs, noise_and_mask(batch, WIDE), strict=False))
        expected = model(*feeds.values())
        assert_close(run_onnx(path, **feeds), [expected.logits, expected.pred_boxes], 5e-4)


@pytest.mark.parametrize(
    ("family", "options", "settings"),
    [
        ("d_fine", {"queries": 10}, {"num_queries": 10}),
        ("deformable_detr", {"queries": 40}, {"two_stage_num_proposals": 40}),
        ("pp_doclayout_v4", {"queries": 10, "eval_idx": 0}, {"num_queries": 10, "decoder_layers": 1}),
        ("dab-detr", {"eval_idx": -2}, {"decoder_layers": 1}),
        ("rf_detr", {"eval_idx": 0}, {"decoder_layers": 1}),
    ],
)
def test_an_option_does_what_the_configuration_would(saved, family, options, settings):
    model, folder = saved(family)
    images, _ = noise_and_mask(1, SIZE)
    expected = type(model).from_pretrained(folder, use_kernels=False, **settings)(images).logits
    assert_close([load(folder, **options).model(images)["pred_logits"]], [expected])


def test_fewer_of_rf_detrs_queries_are_its_first(saved):
    (model, folder), (images, _) = saved("rf_detr"), noise_and_mask(1, SIZE)
    fewer = load(folder, queries=10).model.model(images).init_reference_points
    assert_close([fewer], [model(images).init_reference_points[:, :10]])


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("detr", {"queries": 10}, "weights hold its 30 queries"),
        ("rf_detr", {"queries": 31}, "weights hold its 30 queries"),
        ("rf_detr", {"size": (144, 144)}, "multiple of 32"),
        ("rf_detr", {"size": (32, 32)}, "fewer tokens than queries"),
        ("detr", {"eval_idx": 2}, "not one of 2 layers"),
        ("detr", {"heads": 2}, "are for RT-DETR"),
    ],
)
def test_an_option_that_the_model_does_not_allow_is_named(saved, family, options, message):
    with pytest.raises(InputError, match=message):
        load(saved(family)[1], **options)


def test_only_rt_detr_is_exported_in_parts(saved, tmp_path):
    with pytest.raises(InputError, match="--part head is for RT-DETR"):
        detrt.export(saved("rf_detr")[1], tmp_path / "head.onnx", ExportOptions(part="head"))


def test_without_a_processor_the_size_is_the_configurations_or_is_assumed(saved, tmp_path):
    folder = edited(saved("d_fine")[1], tmp_path, anchor_image_size=[96, 160])
    assert load(folder, size=None).size == (96, 160)
    assert load(folder).size == load(saved("rf_detr")[1], size=None).size == SIZE
    assert load(saved("d_fine")[1], size=None).assumed == ["--size 640x640"]


def test_bad_weights_are_named(saved, tmp_path):
    folder = edited(saved("detr")[1], tmp_path)
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    del weights["model.input_projection.bias"]
    weights |= {"extra": torch.ones(1), "class_labels_classifier.bias": torch.ones(9)}
    weights["bbox_predictor.layers.0.bias"][0] = torch.nan
    save_file(weights, folder / "model.safetensors")
    named = r"missing: model.input_projection.bias.*unused: extra.*bias is \[9\], not \[6\].*inf: bbox_predictor"
    with pytest.raises(InputError, match=named):
        load(folder)


def test_code_that_a_configuration_names_is_not_run(saved, tmp_path):
    model, folder = saved("detr")
    remote = {"auto_map": {"AutoBackbone": "own.Model"}, "attn_implementation": "own.attention"}
    folder = edited(folder, tmp_path, backbone_config=model.config.backbone_config.to_dict() | remote, **remote)
    (folder / "own.py").write_text("raise SystemExit")
    images, _ = noise_and_mask(1, SIZE)
    assert_close([load(folder).model(images)["pred_logits"]], [model(images).logits])


@pytest.mark.parametrize("arguments", [None, {"in_chans": 3, "out_indices": [1, 2, 3, 4]}])
def test_a_backbone_from_timm_names_the_package(saved, tmp_path, monkeypatch, arguments):
    monkeypatch.setattr(requirements, "is_installed", lambda module: module != "timm")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    folder = edited(saved("detr")[1], tmp_path, backbone_config=None, backbone="resnet50", backbone_kwargs=arguments)
    with pytest.raises(MachineError, match="timm's resnet50, needs timm: run pip install timm"):
        load(folder)
