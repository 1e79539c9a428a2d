"""A loaded model, with what it takes to use it."""

import pickle
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from detrt.conventions import Conventions
from detrt.errors import InputError
from detrt.files import GIB, check_file
from detrt.model.detector import RTDETR
from detrt.model.head import HeadConfig
from detrt.options import ModelOptions
from detrt.shapes import MAX_SIDE, format_shape

DEFAULT_SIZE = (640, 640)
MAX_CHECKPOINT_BYTES = 8 * GIB
_SUFFIXES = "Other files are known by their suffix: .onnx, .engine or .npz"


@dataclass(frozen=True)
class Checkpoint:
    model: RTDETR
    size: tuple[int, int]
    """The image's height and width."""
    conventions: Conventions
    files: list[Path]
    assumed: list[str]
    """Settings that the files do not store, and for which the published default was taken."""

    def __post_init__(self) -> None:
        strides, head = self.model.config.feat_strides, self.model.decoder.config
        height, width = self.size
        if height % max(strides) or width % max(strides) or not 0 < min(self.size) <= max(self.size) <= MAX_SIDE:
            raise InputError(
                f"the size {format_shape(self.size)} is impossible: "
                f"each side must be a multiple of {max(strides)}, up to {MAX_SIDE}"
            )
        tokens = sum(height * width // stride**2 for stride in strides)
        if tokens < head.num_queries:
            raise InputError(
                f"the size {format_shape(self.size)} is too small: it has {tokens} tokens, "
                f"from which {head.num_queries} queries are selected"
            )


def with_options(head: HeadConfig, options: ModelOptions) -> HeadConfig:
    """The head with the settings that the user chose."""
    chosen: dict[str, Any] = {
        "num_queries": options.queries,
        "eval_idx": options.eval_idx,
        "nhead": options.heads,
        "cross_attn_method": options.sampling,
    }
    return replace(head, **{name: value for name, value in chosen.items() if value is not None})


def load_pickled(path: Path) -> Any:
    """A file of `torch.save`, without running any code in it."""
    check_file(path, MAX_CHECKPOINT_BYTES)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if not re.search("GLOBAL|BUILD|unsupported class", str(error)):
            raise InputError(f"{path} is not a PyTorch checkpoint, or is damaged. {_SUFFIXES}") from error
        raise InputError(
            f"{path} is not a checkpoint of plain weights, and detrt runs no code from a file. If it is a whole "
            "pickled model, as ultralytics saves, export it to ONNX with its own tool and pass that file"
        ) from error
    except Exception as error:  # The unpickler fails in many ways on a foreign file.
        raise InputError(f"{path} is not a PyTorch checkpoint, or is cut short. {_SUFFIXES}") from error
