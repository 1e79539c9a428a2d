"""The table of transformers' detectors that run in transformers' own code. RT-DETR runs in ours, and is not in it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

Prediction = tuple[Tensor, Tensor]
"""These are the logits, and the boxes as centre and size."""


def _predict(model: Any, **inputs: Tensor | None) -> Prediction:
    outputs = model(**inputs)
    return outputs.logits, outputs.pred_boxes


def _predict_unsorted(model: Any, **inputs: Tensor | None) -> Prediction:
    """Stop before the network for the reading order, which only moves the queries to other rows."""
    outputs = model.model(**inputs)
    return outputs.intermediate_logits[:, -1], outputs.intermediate_reference_points[:, -1]


def _predict_around_corners(model: Any, **inputs: Tensor | None) -> Prediction:
    """Give the upright box around each quadrilateral, which is a centre and four offsets that have 0.5 added."""
    logits, shapes = _predict(model, **inputs)
    corners = shapes[..., None, :2] + shapes[..., 2:].unflatten(-1, (4, 2)) - 0.5
    low, high = corners.amin(-2), corners.amax(-2)
    return logits, torch.cat([(low + high) / 2, high - low], -1)


@dataclass(frozen=True)
class Family:
    queries: Literal["learned", "leading", "selected"]
    """Learned queries are all needed, the leading ones of a learned list can run alone, and selected ones are the
    best of the image's tokens."""
    uses_mask: bool
    """Every family accepts a pixel mask, but some ignore it."""
    predict: Callable[..., Prediction] = _predict


FAMILIES = {
    "conditional_detr": Family("learned", uses_mask=True),
    "d_fine": Family("selected", uses_mask=False),
    "dab-detr": Family("learned", uses_mask=True),
    "deformable_detr": Family("learned", uses_mask=True),
    "deimv2": Family("selected", uses_mask=False),
    "detr": Family("learned", uses_mask=True),
    "lw_detr": Family("leading", uses_mask=True),
    "pp_doclayout_v2": Family("selected", uses_mask=False, predict=_predict_unsorted),
    "pp_doclayout_v3": Family("selected", uses_mask=False),
    "pp_doclayout_v4": Family("selected", uses_mask=False, predict=_predict_around_corners),
    "rf_detr": Family("leading", uses_mask=True),
    "table-transformer": Family("learned", uses_mask=True),
}
"""The keys are the `model_type` in `config.json`."""
