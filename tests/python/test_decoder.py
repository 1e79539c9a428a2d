"""The PyTorch decoder and head against transformers', in evaluation and in training."""

import copy

import pytest
import torch
from transformers import RTDetrConfig, RTDetrV2Config
from transformers.models.deformable_detr import modeling_deformable_detr as deformable_detr

from detrt import ModelOptions
from detrt.model.attention import MSDeformableAttention
from detrt.model.denoising import denoising_queries
from detrt.model.head import HeadConfig, RTDETRTransformer, make_anchors
from detrt.model.loss import detection_loss
from detrt.model.transformers_folder import load_folder
from models import R18, assert_close, pictures, shift_half_a_pixel, transformers_model


@torch.no_grad()
def both_outputs(theirs, folder, size):
    theirs.save_pretrained(folder)
    images = pictures(2, size)
    expected, actual = theirs(images), load_folder(folder, ModelOptions(size=size)).model(images)
    return [actual["pred_logits"], actual["pred_boxes"]], [expected.logits, expected.pred_boxes]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"family": RTDetrV2Config, "decoder_offset_scale": 0.7, "decoder_n_points": 3},
        {"family": RTDetrV2Config, "decoder_method": "discrete"},
        {"num_denoising": 0, "decoder_activation_function": "gelu"},
        {"num_feature_levels": 4},
        {"sizes": R18},
    ],
    ids=["v1", "v2", "discrete", "gelu", "four levels", "R18"],
)
def test_matches_transformers(settings, tmp_path):
    assert_close(*both_outputs(transformers_model(**settings), tmp_path, (128, 192)))


def test_matches_transformers_where_anchors_are_invalid(small_model, tmp_path):
    assert (~make_anchors([(56, 80), (28, 40), (14, 20)])[1]).sum() == 268
    assert_close(*both_outputs(small_model, tmp_path, (448, 640)))


def test_the_fixture_fails_a_half_pixel_shift(small_model, tmp_path, monkeypatch):
    shift_half_a_pixel(monkeypatch)
    actual, expected = both_outputs(small_model, tmp_path, (128, 192))
    assert (actual[0] - expected[0]).abs().median() > 0.01


@pytest.mark.parametrize("coordinates", [2, 4])
@torch.no_grad()
def test_references_for_each_level_and_a_mask_match_deformable_detr(coordinates):
    torch.manual_seed(0)
    config = deformable_detr.DeformableDetrConfig(d_model=32, num_feature_levels=2, backbone_config=RTDetrConfig())
    theirs = deformable_detr.DeformableDetrMultiscaleDeformableAttention(config, num_heads=4, n_points=3)
    ours = MSDeformableAttention(32, 4, 2, 3)
    ours.load_state_dict(theirs.state_dict())
    shapes = [(5, 7), (3, 2)]
    query, value, mask = torch.randn(2, 6, 32), torch.randn(2, 41, 32), torch.rand(2, 41) > 0.3
    reference = torch.rand(2, 6, 2, coordinates)
    expected, _ = theirs(
        query,
        attention_mask=mask,
        encoder_hidden_states=value,
        reference_points=reference,
        spatial_shapes=torch.tensor(shapes),
        spatial_shapes_list=shapes,
    )
    assert_close([ours(query, reference, value, shapes, mask)], [expected], 1e-5)


def test_levels_that_do_not_fit_the_tokens_are_refused():
    with pytest.raises(ValueError, match="41 tokens"):
        MSDeformableAttention(32, 4, 2)(
            torch.zeros(1, 3, 32), torch.zeros(1, 3, 1, 4), torch.zeros(1, 41, 32), [(5, 7)]
        )


@pytest.fixture
def model(small_folder):
    return load_folder(small_folder, ModelOptions()).model


def targets_of(*counts):
    torch.manual_seed(1)
    return [{"labels": torch.randint(5, (n,)), "boxes": torch.rand(n, 4) * 0.2 + 0.3} for n in counts]


def test_training_gives_every_layer_as_transformers_does(model, small_model):
    images, theirs = pictures(2, (96, 128)), copy.deepcopy(small_model).train()
    expected, actual = theirs(images), model.train()(images)
    first, selection = actual["aux_outputs"]
    assert_close(
        [x.detach() for p in (first, actual, selection) for x in (p["pred_logits"], p["pred_boxes"])],
        [
            *(
                x[:, i].detach()
                for i in (0, 1)
                for x in (expected.intermediate_logits, expected.intermediate_reference_points)
            ),
            expected.enc_topk_logits.detach(),
            expected.enc_topk_bboxes.detach(),
        ],
    )


def test_evaluation_stops_at_eval_idx(small_folder, small_model):
    images = pictures(1, (96, 128))
    model = load_folder(small_folder, ModelOptions(eval_idx=0)).model
    model.decoder.decoder.layers[1].forward = None
    with torch.no_grad():
        assert_close([model(images)["pred_logits"]], [small_model(images).intermediate_logits[:, 0]])


def test_a_layers_boxes_train_its_own_step_and_the_one_before_alone():
    torch.manual_seed(0)
    head = RTDETRTransformer(HeadConfig(3, 32, 5, (8,), (2,), nhead=2, num_layers=3, dim_feedforward=16))
    head([torch.randn(2, 8, 4, 4)])["pred_boxes"].sum().backward()
    gradients = [mlp.layers[2].bias.grad for mlp in (head.enc_bbox_head, *head.dec_bbox_head)]
    assert [g is not None and bool(g.any()) for g in gradients] == [False, False, True, True]


def test_denoising_outputs_train_every_weight(model):
    targets = targets_of(3, 0, 1)
    outputs = model.train()(pictures(3, (96, 128)), targets)
    assert outputs["dn_meta"]["dn_num_split"] == [198, 30]
    assert [p["pred_boxes"].shape for p in outputs["dn_aux_outputs"]] == [(3, 198, 4)] * 2
    detection_loss(model.config, outputs, targets).backward()
    assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []


def test_ordinary_queries_never_see_the_true_boxes(model):
    images = pictures(2, (96, 128))
    with_truth, without = model.train()(images, targets_of(4, 2)), model(images, targets_of(0, 0))
    assert "dn_meta" not in without
    assert_close([with_truth["pred_logits"].detach()], [without["pred_logits"].detach()])


def test_denoising_groups_hold_near_and_far_copies_and_see_only_themselves():
    targets = targets_of(2, 1)
    noisy = denoising_queries(targets, 5, 3, 4, label_noise_ratio=0, box_noise_scale=0)
    assert [index.tolist() for index in noisy.meta["dn_positive_idx"]] == [[0, 1, 4, 5], [0, 4]]
    assert noisy.labels[1].tolist() == [targets[1]["labels"].item(), 5] * 4
    assert_close([noisy.boxes_unact[0, 4:6].sigmoid()], [targets[0]["boxes"]], 1e-6)
    seen = torch.block_diag(torch.ones(4, 4), torch.ones(4, 4), torch.ones(3, 3)).bool()
    seen[:, 8:] = True
    assert torch.equal(noisy.attn_mask, ~seen)


@torch.no_grad()
def test_learned_queries_take_the_place_of_the_selected_features():
    head = RTDETRTransformer(HeadConfig(3, 32, 5, (8,), (2,), nhead=2, learn_query_content=True)).eval()
    seen = []
    head.decoder.register_forward_pre_hook(lambda _module, arguments: seen.append(arguments[0]))
    head([torch.randn(2, 8, 4, 4)])
    assert torch.equal(seen[0], head.tgt_embed.weight.expand(2, -1, -1))
