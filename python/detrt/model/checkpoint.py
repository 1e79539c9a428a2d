"""A loaded model, with what it takes to use it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from detrt.conventions import Conventions
from detrt.errors import InputError
from detrt.model.detector import RTDETR
from detrt.model.head import HeadConfig
from detrt.options import ModelOptions
from detrt.shapes import MAX_SIDE, format_shape
from detrt.tensors import TensorSpec

DEFAULT_SIZE = (640, 640)
IMAGES, MASK = "images", "pixel_mask"
OUTPUTS = ("pred_logits", "pred_boxes")


@dataclass(frozen=True)
class Checkpoint:
    model: nn.Module
    """It takes the `inputs` in their order, and returns a dictionary that has the `OUTPUTS`."""
    size: tuple[int, int]
    """The image's height and width."""
    queries: int
    conventions: Conventions
    files: list[Path]
    assumed: list[str]
    """Settings that the files do not store, and for which the published default was taken."""
    channels: int = 3
    takes_mask: bool = False

    def __post_init__(self) -> None:
        if self.channels not in (1, 3):
            raise InputError(f"{self.files[0]} takes images of {self.channels} channels, and detrt feeds 1 or 3")

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        """The mask is 1 on the image and 0 on its padding."""
        mask = {MASK: TensorSpec("float32", (None, *self.size))} if self.takes_mask else {}
        return {IMAGES: TensorSpec("float32", (None, self.channels, *self.size))} | mask


def own_checkpoint(
    model: RTDETR, size: tuple[int, int], conventions: Conventions, files: list[Path], assumed: list[str]
) -> Checkpoint:
    """Describe a model that has detrt's own head, if it can run at this size."""
    strides, head = model.config.feat_strides, model.decoder.config
    check_sides(size, max(strides))
    tokens = sum(size[0] * size[1] // stride**2 for stride in strides)
    if tokens < head.num_queries:
        raise InputError(
            f"the size {format_shape(size)} is too small: it has {tokens} tokens, "
            f"from which {head.num_queries} queries are selected"
        )
    conventions = replace(conventions, class_count=head.num_classes)
    return Checkpoint(model.eval(), size, head.num_queries, conventions, files, assumed, input_channels(model.backbone))


def check_sides(size: tuple[int, int], multiple: int) -> None:
    if any(side % multiple or not 0 < side <= MAX_SIDE for side in size):
        raise InputError(
            f"the size {format_shape(size)} is impossible: each side must be a multiple of {multiple}, up to {MAX_SIDE}"
        )


def input_channels(model: nn.Module) -> int:
    """Ask the first convolution, since configurations keep this number in several places that need not agree."""
    return next(module.in_channels for module in model.modules() if isinstance(module, nn.Conv2d))


def with_options(head: HeadConfig, options: ModelOptions) -> HeadConfig:
    """The head with the settings that the user chose."""
    chosen: dict[str, Any] = {
        "num_queries": options.queries,
        "eval_idx": options.eval_idx,
        "nhead": options.heads,
        "cross_attn_method": options.sampling,
    }
    return replace(head, **{name: value for name, value in chosen.items() if value is not None})
