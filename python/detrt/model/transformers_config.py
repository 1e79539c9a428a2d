"""Reading a folder's `config.json` so that it can fetch no code and no weights, and take no undue memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from torch import nn
from transformers import CONFIG_MAPPING, PreTrainedConfig

from detrt.detection.class_names import MAX_CLASSES
from detrt.errors import DetrtError, InputError, MachineError, first_line
from detrt.files import GIB
from detrt.graph.onnx_file import MAX_MODEL_BYTES
from detrt.model.families import FAMILIES
from detrt.model.weight_files import read_json
from detrt.requirements import TIMM, require_packages

MAX_LAYERS = 256
OWN_HEAD = ("rt_detr", "rt_detr_v2")
"""These families run under detrt's own head."""

_FETCHING = ("auto_map", "attn_implementation", "experts_implementation", "fusion_config", "use_pretrained_backbone")
"""These settings can name code or weights to fetch. None of them changes what a trained model computes."""
_COUNTS = ("layers", "depths", "levels", "blocks", "group_detr", "depth_mult")
"""A setting whose name ends in one of these counts modules, which take time to make even without their weights."""


class _Config(BaseModel, extra="allow", protected_namespaces=()):
    model_type: str
    num_labels: int = 0


def read_config(path: Path) -> PreTrainedConfig:
    stored = read_json(path, _Config)
    if stored.model_type not in (*OWN_HEAD, *FAMILIES):
        raise InputError(
            f"{path.parent} holds a {stored.model_type} model, and detrt loads "
            f"{', '.join(sorted((*OWN_HEAD, *FAMILIES)))}: export it to ONNX and pass that file"
        )
    with blaming_settings(path):
        settings = _with_timm_backbone(_vetted(stored.model_dump(exclude_unset=True)))
        config = CONFIG_MAPPING[stored.model_type].from_dict(
            settings | {"return_dict": True}, attn_implementation="eager"
        )
        _vetted(config.backbone_config.to_dict())  # It may have come from the hub.
        if config.backbone_config.model_type == "timm_backbone":
            if ":" in (name := config.backbone_config.backbone):
                raise ValueError(f"timm would read the backbone {name} from elsewhere; name its architecture")
            require_packages(f"the backbone of {path.parent}, timm's {name},", TIMM)
    return config


@contextmanager
def blaming_settings(path: Path) -> Iterator[None]:
    """transformers checks few settings before it uses them, so a bad one can raise any exception."""
    try:
        yield
    except DetrtError:
        raise
    except ImportError as error:
        raise MachineError(f"{path} needs a package that is missing ({first_line(error)})") from error
    except Exception as error:
        raise InputError(f"{path}: no model can be made with these settings ({error})") from error


def check_weight_size(make: Callable[[], nn.Module]) -> None:
    """Find a model's size before any memory is taken for it."""
    with torch.device("meta"):
        size = sum(parameter.nbytes for parameter in make().parameters())
    if size > MAX_MODEL_BYTES:
        raise ValueError(f"its weights would take {size / GIB:.0f} GiB, and ONNX holds 2")


def configured_size(config: PreTrainedConfig) -> tuple[int, int] | None:
    """Return the height and width for which the model was made, if its configuration says."""
    backbone = config.backbone_config
    # Other backbones keep the size at which they were trained to classify.
    of_backbone = backbone.image_size if hasattr(backbone, "num_windows") else None
    size = getattr(config, "eval_size", None) or getattr(config, "anchor_image_size", None) or of_backbone
    if not size:
        return None
    height, width = (size, size) if isinstance(size, int) else size
    return int(height), int(width)


def _vetted(settings: dict[str, Any]) -> dict[str, Any]:
    """Check the limits and drop what would fetch, in a configuration and in those within it."""
    if settings.get("quantization_config"):
        raise ValueError("its weights are quantized; save it in floating point")
    if settings.get("num_labels", 0) > MAX_CLASSES:
        raise ValueError(f"it has more than {MAX_CLASSES} classes")
    for name, value in settings.items():
        counts = (value if isinstance(value, list) else [value]) if name.endswith(_COUNTS) else []
        if any(isinstance(count, int | float) and count > MAX_LAYERS for count in counts):
            raise ValueError(f"a part has more than {MAX_LAYERS} layers")
    return {
        name: _vetted(value) if isinstance(value, dict) and name.endswith(("_config", "_kwargs")) else value
        for name, value in settings.items()
        if not any(word in name for word in _FETCHING)
    }


def _with_timm_backbone(settings: dict[str, Any]) -> dict[str, Any]:
    """Spell out a timm backbone that an older file names. transformers would first ask the hub about the name."""
    name, arguments = settings.get("backbone"), settings.get("backbone_kwargs")
    if settings.get("backbone_config") or not (name and arguments and settings.get("use_timm_backbone", True)):
        return settings
    channels = arguments.get("in_chans", settings.get("num_channels", 3))
    backbone = {"model_type": "timm_backbone", "backbone": name, "num_channels": channels}
    return settings | {"backbone_config": backbone | arguments}
