"""Loading a folder that transformers saved, from disk or from the Hugging Face hub."""

from pathlib import Path
from typing import TypeVar

import torch
from huggingface_hub import snapshot_download
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from transformers import RTDetrConfig, RTDetrV2Config

from detrt.detection.class_names import MAX_CLASSES
from detrt.detection.transformers_settings import CONFIG, PROCESSOR, read_folder_settings
from detrt.errors import InputError, first_line
from detrt.files import GIB, check_file, read_settings
from detrt.graph.onnx_file import MAX_MODEL_BYTES
from detrt.model.checkpoint import MAX_CHECKPOINT_BYTES, Checkpoint, load_pickled, with_options
from detrt.model.detector import RTDETR, head_config
from detrt.model.names import copy_weights
from detrt.options import ModelOptions

MAX_LAYERS = 256
DEMO = Path(__file__).parent / "demo"

_WEIGHTS, _PICKLED_WEIGHTS = "model.safetensors", "pytorch_model.bin"
_FAMILIES = {"rt_detr": RTDetrConfig, "rt_detr_v2": RTDetrV2Config}
_Settings = TypeVar("_Settings", bound=BaseModel)


class _Config(BaseModel, extra="allow", protected_namespaces=()):
    model_type: str
    num_labels: int = 0


def download(hub_id: str) -> Path:
    try:
        return Path(snapshot_download(hub_id, allow_patterns=[CONFIG, PROCESSOR, _WEIGHTS]))
    except Exception as error:  # The hub's client passes on the errors of its HTTP library.
        raise InputError(
            f"{hub_id} is no file or folder here, and the Hugging Face hub did not serve it ({first_line(error)})"
        ) from error


def load_folder(folder: Path, options: ModelOptions) -> Checkpoint:
    stored = _read_settings(folder / CONFIG, _Config)
    if stored.model_type not in _FAMILIES:
        raise InputError(
            f"{folder} holds a {stored.model_type} model, and detrt loads {' and '.join(_FAMILIES)}: "
            "export it to ONNX and pass that file"
        )
    try:
        if stored.num_labels > MAX_CLASSES:
            raise ValueError(f"it has more than {MAX_CLASSES} classes")
        config = _FAMILIES[stored.model_type].from_dict(stored.model_dump(exclude_unset=True))
        model = _make_model(config, options)
    except Exception as error:  # transformers checks few settings before it uses them.
        raise InputError(f"{folder / CONFIG}: no model can be made with these settings ({error})") from error
    weights_file, weights = _read_weights(folder)
    copy_weights(model, weights, "transformers", str(weights_file))

    settings = read_folder_settings(folder)
    if not (size := options.size or settings.size):
        raise InputError(f"{folder / PROCESSOR} gives no fixed image size: choose one with --size")
    return Checkpoint(model.eval(), size, settings.conventions, [weights_file, *settings.files], [])


def _make_model(config: RTDetrConfig, options: ModelOptions) -> RTDETR:
    """Its size is found before any memory is taken for it."""
    depths = [config.encoder_layers, config.decoder_layers, config.num_feature_levels]
    if max(*depths, *getattr(config.backbone_config, "depths", ())) > MAX_LAYERS:
        raise ValueError(f"a part has more than {MAX_LAYERS} layers")
    head = with_options(head_config(config), options)
    with torch.device("meta"):
        size = sum(parameter.nbytes for parameter in RTDETR(config, head).parameters())
    if size > MAX_MODEL_BYTES:
        raise ValueError(f"its weights would take {size / GIB:.0f} GiB, and ONNX holds 2")
    return RTDETR(config, head)


def _read_settings(path: Path, kind: type[_Settings]) -> _Settings:
    try:
        return kind.model_validate_json(read_settings(path))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(": ".join([str(path), *map(str, problem["loc"]), problem["msg"]])) from error


def _read_weights(folder: Path) -> tuple[Path, dict[str, Tensor]]:
    if not (path := folder / _WEIGHTS).exists() and (folder / _PICKLED_WEIGHTS).exists():
        return folder / _PICKLED_WEIGHTS, load_pickled(folder / _PICKLED_WEIGHTS)
    check_file(path, MAX_CHECKPOINT_BYTES)
    try:
        return path, load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is cut short or damaged ({first_line(error)})") from error
