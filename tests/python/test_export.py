"""Each exported part against PyTorch, before and after the swap."""

import onnx
import pytest
import torch

import detrt
from detrt import ExportOptions, ModelOptions
from detrt.model.transformers_folder import load_folder
from models import R18, assert_close, operators, pictures, run_onnx, transformers_model


def exported_and_swapped(folder, tmp_path, **options):
    exported = detrt.export(folder, tmp_path / "model.onnx", ExportOptions(**options))
    assert exported.outputs == ["pred_logits", "pred_boxes"]
    swapped = detrt.swap(exported.output, tmp_path / "swapped.onnx").output
    assert operators(swapped)["GridSample"] == 0
    for path in (exported.output, swapped):
        onnx.checker.check_model(path, full_check=True)
    return exported.output, swapped


@pytest.mark.parametrize(("part", "size"), [("detector", (448, 640)), ("detector", (96, 96)), ("head", (160, 96))])
@torch.no_grad()
def test_runs_at_any_batch(small_folder, tmp_path, part, size):
    options = ModelOptions(size=size)
    model = load_folder(small_folder, options).model
    for path in exported_and_swapped(small_folder, tmp_path, part=part, model=options):
        for batch in (1, 5):
            images = pictures(batch, size)
            feeds = (
                {f"features_{i}": x for i, x in enumerate(model.encode(images))}
                if part == "head"
                else {"images": images}
            )
            assert_close(run_onnx(path, **feeds), model(images).values())


@torch.no_grad()
def test_decoder(small_folder, tmp_path):
    head = load_folder(small_folder, ModelOptions()).model.decoder
    feeds = {
        "tgt": torch.randn(3, 30, 64),
        "ref_points_unact": torch.randn(3, 30, 4),
        "memory": torch.randn(3, 252, 64),
    }
    boxes, logits = head.decode(*feeds.values(), [(12, 16), (6, 8), (3, 4)])
    for path in exported_and_swapped(small_folder, tmp_path, part="decoder"):
        assert_close(run_onnx(path, **feeds), [logits[0], boxes[0]])


@torch.no_grad()
def test_r18_decoder_as_training_calls_it(tmp_path):
    transformers_model(R18).save_pretrained(tmp_path / "r18")
    head = load_folder(tmp_path / "r18", ModelOptions()).model.decoder.train()
    tgt, references, memory = torch.randn(4, 498, 256), torch.randn(4, 498, 4), torch.randn(4, 8400, 256)
    mask = torch.zeros(498, 498, dtype=torch.bool)
    mask[198:, :198] = True
    shapes, starts = torch.tensor([[80, 80], [40, 40], [20, 20]]), torch.tensor([0, 6400, 8000])
    layers = head.dec_bbox_head, head.dec_score_head, head.query_pos_head
    boxes, logits = head.decoder(tgt, references, memory, shapes, starts, *layers, attn_mask=mask)
    assert (boxes.shape, logits.shape) == ((3, 4, 498, 4), (3, 4, 498, 80))
    _, swapped = exported_and_swapped(tmp_path / "r18", tmp_path, part="decoder", denoising=198)
    assert operators(swapped)["MSDeformableAttention"] == 3
    outputs = run_onnx(swapped, tgt=tgt, ref_points_unact=references, memory=memory, attn_mask=mask)
    assert_close(outputs, [logits.transpose(0, 1), boxes.transpose(0, 1)], 1e-3)
