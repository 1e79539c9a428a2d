"""Loading a folder that transformers saved, from disk or from the Hugging Face hub."""

from dataclasses import replace
from functools import partial
from glob import escape
from pathlib import Path

from huggingface_hub import constants, snapshot_download
from transformers import PreTrainedConfig

from detrt.detection.transformers_settings import CONFIG, PROCESSOR, read_folder_settings
from detrt.errors import InputError, first_line
from detrt.model.checkpoint import Checkpoint, input_channels, own_checkpoint, with_options
from detrt.model.detector import RTDETR, head_config
from detrt.model.names import copy_weights
from detrt.model.transformers_config import (
    OWN_HEAD,
    blaming_settings,
    check_weight_size,
    configured_size,
    read_config,
)
from detrt.model.transformers_detector import TransformersDetector
from detrt.model.weight_files import INDEX, WEIGHT_FILES, find_weights, read_weights, shard_names
from detrt.options import ModelOptions
from detrt.shapes import format_shape
from detrt.system.caches import why_unwritable, with_any_cache

DEMO = Path(__file__).parent / "demo"


def download(hub_id: str) -> Path:
    """Fetch the settings, and then one copy of the weights if the model is of a kind that can be loaded."""
    return with_any_cache(partial(_download, hub_id), Path(constants.HF_HUB_CACHE))


def _download(hub_id: str, cache: Path) -> Path:
    def fetch(*names: str) -> Path:
        try:
            return Path(snapshot_download(hub_id, allow_patterns=[escape(name) for name in names], cache_dir=cache))
        except Exception as error:  # The hub's client passes on the errors of its HTTP library.
            if why_unwritable(error):
                raise
            raise InputError(
                f"{hub_id} is no file or folder here, and the Hugging Face hub did not serve it ({first_line(error)})"
            ) from error

    folder = fetch(CONFIG, PROCESSOR)
    read_config(folder / CONFIG)
    for name in WEIGHT_FILES:
        if found := find_weights(fetch(name, name + INDEX)):
            return fetch(*shard_names(found)) if found.name.endswith(INDEX) else folder
    return folder


def load_folder(folder: Path, options: ModelOptions) -> Checkpoint:
    if options.encoder_levels or options.positions:
        raise InputError("--encoder-levels and --positions are for an upstream .pth; a folder has its own")
    config, settings = read_config(folder / CONFIG), read_folder_settings(folder)
    with blaming_settings(folder / CONFIG):
        size, assumed = _choose_size(folder, options.size, settings.size, configured_size(config))
        own_model = _make_own_model(config, options) if config.model_type in OWN_HEAD else None
    weight_files, weights = read_weights(folder)
    files, source = [*weight_files, *settings.files], str(weight_files[-1])
    if own_model is not None:
        copy_weights(own_model, weights, "transformers", source)
        return own_checkpoint(own_model, size, settings.conventions, files, assumed)

    with blaming_settings(folder / CONFIG):
        model = TransformersDetector(config, weights, source, options).eval()
        queries, classes = model.logits_shape(size)
    pixels = settings.conventions.preprocessing
    is_padded = (options.resize or pixels.resize) == "pad" or pixels.limit is not None
    conventions = replace(settings.conventions, class_count=classes)
    takes_mask = is_padded and model.family.uses_mask
    return Checkpoint(model, size, queries, conventions, files, assumed, input_channels(model), takes_mask)


def _choose_size(
    folder: Path, chosen: tuple[int, int] | None, processed: tuple[int, int] | None, configured: tuple[int, int] | None
) -> tuple[tuple[int, int], list[str]]:
    """Return the size and what was assumed. Without a processor's file, `processed` is only the family's default."""
    if size := chosen or (processed if (folder / PROCESSOR).exists() else None) or configured:
        return size, []
    if processed is None:
        raise InputError(f"{folder / PROCESSOR} gives no fixed image size: choose one with --size")
    return processed, [f"--size {format_shape(processed)}"]


def _make_own_model(config: PreTrainedConfig, options: ModelOptions) -> RTDETR:
    config.encoder_attention_heads = options.encoder_heads or config.encoder_attention_heads
    head = with_options(head_config(config), options)
    check_weight_size(lambda: RTDETR(config, head))
    return RTDETR(config, head)
