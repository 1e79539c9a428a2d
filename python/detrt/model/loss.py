"""transformers' Hungarian matching and loss, on this head's outputs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import RTDetrConfig
from transformers.loss.loss_rt_detr import RTDetrLoss

from detrt.model.denoising import Target


def detection_loss(config: RTDetrConfig, outputs: dict[str, Any], targets: Sequence[Target]) -> Tensor:
    """The sum of the varifocal, L1 and GIoU losses over every layer, the query selection and the denoising queries."""

    def renamed(prediction: dict[str, Tensor]) -> dict[str, Any]:
        return {"logits": prediction["pred_logits"], "pred_boxes": prediction["pred_boxes"]}

    predictions = renamed(outputs) | {"auxiliary_outputs": [renamed(p) for p in outputs["aux_outputs"]]}
    if "dn_meta" in outputs:
        predictions["dn_auxiliary_outputs"] = [renamed(p) for p in outputs["dn_aux_outputs"]]
        predictions["denoising_meta_values"] = outputs["dn_meta"]
    labels = [{"class_labels": target["labels"], "boxes": target["boxes"]} for target in targets]
    return torch.stack(list(RTDetrLoss(config)(predictions, labels).values())).sum()
