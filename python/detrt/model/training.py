"""Training and scoring the demo detector on generated scenes."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import RTDetrConfig, RTDetrResNetConfig
from transformers.image_transforms import corners_to_center_format

from detrt.conventions import Conventions, Preprocessing, Signature
from detrt.detection.annotations import Truth
from detrt.detection.boxes import decode
from detrt.detection.feeding import Placement
from detrt.detection.resizing import preprocess
from detrt.detection.scenes import CLASS_NAMES, Scene, draw_scene
from detrt.detection.scoring import found_rows, score
from detrt.model.denoising import Target
from detrt.model.detector import RTDETR
from detrt.model.loss import detection_loss
from detrt.model.names import transformers_weights

SIZE = 160
BATCH = 12
TRAINING_SEED, TEST_SEED = 0, 1


def demo_config() -> RTDetrConfig:
    """RT-DETR at a quarter of R18's width, with the same 32 channels a head."""
    backbone = RTDetrResNetConfig(
        embedding_size=16, hidden_sizes=[16, 32, 64, 96], depths=[1, 1, 1, 1], layer_type="basic", out_indices=[2, 3, 4]
    )
    return RTDetrConfig(
        backbone_config=backbone,
        freeze_backbone_batch_norms=False,
        encoder_in_channels=[32, 64, 96],
        encoder_hidden_dim=64,
        encoder_attention_heads=2,
        encoder_ffn_dim=128,
        hidden_expansion=0.5,
        decoder_in_channels=[64, 64, 64],
        d_model=64,
        decoder_attention_heads=2,
        decoder_ffn_dim=256,
        decoder_layers=3,
        num_queries=50,
        num_denoising=18,
        id2label=dict(enumerate(CLASS_NAMES)),
        architectures=["RTDetrForObjectDetection"],
    )


def batch_of(scenes: Sequence[Scene], size: tuple[int, int]) -> tuple[Tensor, list[Target]]:
    images = torch.from_numpy(np.stack([preprocess(s.image, size, Preprocessing()) for s in scenes]))
    boxes = [corners_to_center_format(torch.from_numpy(s.xyxy) / torch.tensor(s.image.size * 2)) for s in scenes]
    return images, [{"labels": torch.from_numpy(s.class_id), "boxes": b} for s, b in zip(scenes, boxes, strict=True)]


def train(model: RTDETR, steps: int) -> Iterator[float]:
    """Train on fresh scenes at sizes around `SIZE`, yielding each step's loss."""
    rng = np.random.default_rng(TRAINING_SEED)
    model.train().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, steps, pct_start=0.1, cycle_momentum=False)
    for _ in range(steps):
        height, width = (SIZE + 32 * rng.integers(-1, 2, 2)).tolist()
        images, targets = batch_of([draw_scene(rng) for _ in range(BATCH)], (height, width))
        loss = detection_loss(model.config, model(images, targets), targets)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        yield loss.item()


@torch.no_grad()
def average_precision(model: RTDETR, images: int) -> dict[str, float | None]:
    """COCO's metrics on scenes that training never drew."""
    rng = np.random.default_rng(TEST_SEED)
    model.eval()
    conventions, signature = Conventions(), Signature(logits="pred_logits", boxes="pred_boxes")
    categories = {class_id: class_id for class_id in range(len(CLASS_NAMES))}
    objects, found = [], []
    for image in range(images):
        scene = draw_scene(rng)
        for class_id, (left, top, right, bottom) in zip(scene.class_id, scene.xyxy, strict=True):
            width, height = right - left, bottom - top
            objects.append((image, class_id, left, top, width, height, width * height, 0))
        outputs = model(batch_of([scene], (SIZE, SIZE))[0])
        own = {name: outputs[name][0].numpy() for name in signature.roles().values()}
        found.append(
            found_rows(
                image, decode("a scene", own, Placement(scene.image.size), signature, conventions, 0), categories
            )
        )
    return score(Truth(dict(enumerate(CLASS_NAMES)), np.array(objects, np.float64)), np.concatenate(found)).metrics


def save(model: RTDETR, folder: Path, size: int = SIZE) -> None:
    """Write a folder that detrt and transformers both load."""
    model.config.save_pretrained(folder)
    weights = {name: tensor.contiguous() for name, tensor in transformers_weights(model).items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    processor = {"image_processor_type": "RTDetrImageProcessor", "size": {"height": size, "width": size}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor, indent=2) + "\n", encoding="utf-8")
