"""What it takes to feed a detector and read its results. It travels in ONNX metadata and in the manifest."""

from dataclasses import dataclass
from typing import Literal

from pydantic import ConfigDict, with_config

Resample = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]


@with_config(ConfigDict(allow_inf_nan=False))
@dataclass(frozen=True)
class Preprocessing:
    """Resize an RGB image to the input's size, then take `(pixel * scale - mean) / std`."""

    resize: Literal["stretch", "pad"] = "stretch"
    """`pad` keeps the aspect and fills the right or bottom with zeros, after normalizing."""
    resample: Resample = "bilinear"
    scale: float = 1 / 255
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)


@dataclass(frozen=True)
class Description:
    """A model's conventions. The defaults are RT-DETR's."""

    preprocessing: Preprocessing = Preprocessing()
    scores: Literal["sigmoid", "softmax"] = "sigmoid"
    """How logits become scores. Under `softmax` the last class is the background."""
    class_names: tuple[str, ...] | None = None
