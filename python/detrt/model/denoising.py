"""Contrastive denoising: in training, noisy copies of the true boxes join the queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.image_transforms import center_to_corners_format, corners_to_center_format

from detrt.model.decoder import inverse_sigmoid

Target = dict[str, Tensor]
"""One image's `labels` `[N]` and `boxes` `[N, 4]`, as centre and size from 0 to 1."""


@dataclass(frozen=True)
class DenoisingQueries:
    labels: Tensor
    """`[B, N]`; padding has the label `num_classes`."""
    boxes_unact: Tensor
    attn_mask: Tensor
    """Over these queries and the ordinary ones after them; true where attention is forbidden."""
    meta: dict[str, Any]


def denoising_queries(
    targets: Sequence[Target],
    num_classes: int,
    num_queries: int,
    num_denoising: int,
    label_noise_ratio: float,
    box_noise_scale: float,
) -> DenoisingQueries | None:
    """Groups of queries, each with a near (positive) and then a far (negative) copy of every object.

    There are as many groups as fit `num_denoising` positives, and none where the batch has no objects.
    """
    counts = [len(target["labels"]) for target in targets]
    slots = max(counts)
    if slots == 0:
        return None
    groups = max(num_denoising // slots, 1)
    labels = pad_sequence([t["labels"] for t in targets], batch_first=True, padding_value=num_classes)
    labels = labels.repeat(1, 2 * groups)
    boxes = pad_sequence([t["boxes"] for t in targets], batch_first=True).repeat(1, 2 * groups, 1)
    position = torch.arange(labels.shape[1], device=labels.device)
    real = labels != num_classes
    negative = position // slots % 2 == 1

    relabel = real & (torch.rand_like(labels, dtype=torch.float) < label_noise_ratio / 2)
    labels = torch.where(relabel, torch.randint_like(labels, num_classes), labels)

    # Each edge moves by up to half the box's size in a positive copy, and by half to all of it in a negative one.
    distance = (torch.rand_like(boxes) + negative[:, None]) * boxes[..., [2, 3, 2, 3]] * (box_noise_scale / 2)
    direction = torch.randint_like(boxes, 2) * 2 - 1
    boxes = corners_to_center_format((center_to_corners_format(boxes) + direction * distance).clamp(0, 1))

    # Every query sees the ordinary ones; a group is seen by itself alone.
    group = torch.cat([position // (2 * slots), position.new_full((num_queries,), -1)])
    meta = {
        "dn_positive_idx": tuple(position[row & ~negative] for row in real),
        "dn_num_group": groups,
        "dn_num_split": [len(position), num_queries],
    }
    return DenoisingQueries(labels, inverse_sigmoid(boxes), (group[:, None] != group) & (group >= 0), meta)
