"""Running a detector of any family in the table through transformers' own code."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import MODEL_FOR_OBJECT_DETECTION_MAPPING, PreTrainedConfig
from transformers.utils import logging

from detrt.errors import InputError, first_line
from detrt.model.checkpoint import OUTPUTS, check_sides, input_channels
from detrt.model.families import FAMILIES, Family
from detrt.model.names import WeightProblems
from detrt.model.transformers_config import check_weight_size
from detrt.options import ModelOptions
from detrt.shapes import format_shape


class TransformersDetector(nn.Module):
    """This gives one of transformers' detectors the inputs and outputs of detrt's own."""

    def __init__(
        self, config: PreTrainedConfig, weights: Mapping[str, Tensor], source: str, options: ModelOptions
    ) -> None:
        super().__init__()
        if options.heads or options.encoder_heads or options.sampling:
            raise InputError(
                "--heads, --encoder-heads and --sampling are for RT-DETR; "
                f"a {config.model_type} model has its own in config.json"
            )
        self.family = FAMILIES[config.model_type]
        if options.queries:
            _configure_queries(config, self.family, options.queries)
        self.model = _load(config, weights, source)
        if options.queries and self.family.queries == "leading":  # The weights had to be loaded at their own count.
            self._set_everywhere("num_queries", options.queries)
        if options.eval_idx is not None:
            self._stop_after(options.eval_idx)

    def forward(self, images: Tensor, mask: Tensor | None = None) -> dict[str, Tensor]:
        return dict(zip(OUTPUTS, self.family.predict(self.model, pixel_values=images, pixel_mask=mask), strict=True))

    @torch.no_grad()
    def logits_shape(self, size: tuple[int, int]) -> tuple[int, int]:
        """Run the model once, to learn whether it can at this size, and return its counts of queries and classes."""
        config = self.model.config
        check_sides(size, _side_multiple(config))
        try:
            _, queries, classes = self(torch.zeros(1, input_channels(self), *size))[OUTPUTS[0]].shape
        except Exception as error:  # Each family fails in its own way.
            hint = "it has fewer tokens than queries; " if "k out of range" in str(error) else ""
            raise InputError(
                f"this {config.model_type} model cannot run at the size {format_shape(size)} "
                f"({hint}{first_line(error)}): see --size and --queries"
            ) from error
        return queries, classes

    def _stop_after(self, index: int) -> None:
        layers = self.model.config.decoder_layers
        if not -layers <= index < layers:
            raise InputError(f"--eval-idx {index} is not one of {layers} layers")
        decoder = self.model.model.decoder
        for name in ("layers", "class_embed"):  # Some decoders score with the last of their heads.
            if isinstance(modules := getattr(decoder, name, None), nn.ModuleList):
                setattr(decoder, name, modules[: index % layers + 1])
        decoder.num_layers = len(decoder.layers)
        self._set_everywhere("eval_idx", index % layers)

    def _set_everywhere(self, name: str, value: int) -> None:
        """Modules copy some settings from the configuration as they are made."""
        for holder in (self.model.config, *self.model.modules()):
            if hasattr(holder, name):
                setattr(holder, name, value)


def _configure_queries(config: PreTrainedConfig, family: Family, count: int) -> None:
    """Set the count of queries if no weight depends on it, and refuse one that the weights do not allow."""
    if getattr(config, "two_stage", False):
        config.two_stage_num_proposals = count
    elif family.queries == "selected" and not getattr(config, "learn_initial_query", False):
        config.num_queries = count
    elif count > config.num_queries or (count < config.num_queries and family.queries != "leading"):
        raise InputError(f"--queries cannot be {count}: this model's weights hold its {config.num_queries} queries")


def _load(config: PreTrainedConfig, weights: Mapping[str, Tensor], source: str) -> Any:
    """transformers renames the weights of its earlier versions, and ties those that are stored once."""
    if hasattr(config, "anchor_image_size"):
        config.anchor_image_size = None  # The anchors are then made for the size of the input.
    kind = MODEL_FOR_OBJECT_DETECTION_MAPPING[type(config)]
    with _quiet():
        check_weight_size(lambda: kind(config))
        model, report = kind.from_pretrained(
            None,
            config=config,
            state_dict=dict(weights),
            dtype=torch.float32,
            attn_implementation="eager",
            use_kernels=False,  # These would come from the hub.
            ignore_mismatched_sizes=True,  # They are reported below, by name.
            output_loading_info=True,
        )
    WeightProblems(
        missing=sorted(report["missing_keys"]),
        unused=sorted(report["unexpected_keys"]),
        misshapen=sorted(report["mismatched_keys"]),
        not_finite=[name for name, tensor in weights.items() if not tensor.float().isfinite().all()],
    ).refuse(source)
    return model.eval()


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep transformers from printing its progress and its own table of bad weights."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda make, arguments, keywords: make(*arguments, **keywords | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)


def _side_multiple(config: PreTrainedConfig) -> int:
    """A side must hold whole cells of a feature pyramid, and whole windows of a vision transformer."""
    backbone = config.backbone_config
    windows = getattr(backbone, "num_windows_side", getattr(backbone, "num_windows", None))
    return math.lcm(*getattr(config, "feat_strides", ()), windows * backbone.patch_size if windows else 1)
