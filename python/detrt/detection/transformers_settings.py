"""The conventions in transformers' `config.json` and `preprocessor_config.json`. This needs no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from PIL import Image
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError

from detrt.conventions import PIXEL_SETTINGS, SCALING, SCALINGS, Conventions
from detrt.detection.class_names import MAX_CLASSES
from detrt.errors import InputError
from detrt.files import read_settings

CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"

_IMAGENET = SCALINGS["imagenet"]
_DETR = {"size": {"shortest_edge": 800, "longest_edge": 1333}, "do_normalize": True, "do_pad": True}
_DOCLAYOUT = {"size": {"height": 800, "width": 800}, "do_normalize": True, "image_mean": 0, "image_std": 1}
_PROCESSORS: dict[str, dict[str, Any]] = {
    "RTDetr": {},
    "RfDetr": _DETR | {"antialias": False},
    **dict.fromkeys(("Detr", "DeformableDetr", "ConditionalDetr"), _DETR),
    **{f"PPDocLayoutV{version}": _DOCLAYOUT | {"resample": 3, "antialias": False} for version in (2, 3, 4)},
}
"""Each image processor's defaults, where they differ from `_Processor`'s, by the first part of its class's name."""
_MASKING = ("Detr", "DeformableDetr", "ConditionalDetr", "RfDetr")
_MODEL_TYPES = {
    **dict.fromkeys(("rt_detr", "rt_detr_v2", "d_fine", "deimv2"), "RTDetr"),
    **dict.fromkeys(("detr", "table-transformer"), "Detr"),
    **dict.fromkeys(("conditional_detr", "dab-detr"), "ConditionalDetr"),
    **dict.fromkeys(("deformable_detr", "lw_detr"), "DeformableDetr"),
    "rf_detr": "RfDetr",
    **{f"pp_doclayout_v{version}": f"PPDocLayoutV{version}" for version in (2, 3, 4)},
}
"""The image processor of each kind of detector."""
_SOFTMAX_TYPES = ("detr", "table-transformer")
_SQUARE_TYPES = ("lw_detr", "rf_detr")
"""These are trained on stretched images, whatever their processor's class does by default."""

_Settings = TypeVar("_Settings", bound=BaseModel)


class _Config(BaseModel, protected_namespaces=()):
    model_type: str = ""
    id2label: dict[int, str | int] | None = None
    num_labels: Annotated[int, Field(ge=0, le=MAX_CLASSES)] = 0
    use_focal_loss: bool = True
    backbone_config: dict[str, Any] | None = None

    def class_names(self) -> tuple[str, ...] | None:
        if self.id2label is None:
            return tuple(f"LABEL_{number}" for number in range(self.num_labels)) or None
        return tuple(str(name) for _, name in sorted(self.id2label.items()))


class _Processor(BaseModel, allow_inf_nan=False):
    """The settings of transformers' image processors, with the defaults of RT-DETR's."""

    do_resize: bool = True
    size: dict[str, PositiveInt | None] | PositiveInt | tuple[PositiveInt, PositiveInt] = {"height": 640, "width": 640}
    max_size: PositiveInt = 1333
    resample: Image.Resampling = Image.Resampling.BILINEAR
    antialias: bool = True
    do_pad: bool = False
    pad_size: dict[str, PositiveInt | None] | None = None
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / 255
    do_normalize: bool = False
    image_mean: float | tuple[float] | tuple[float, float, float] = _IMAGENET["mean"]
    image_std: PositiveFloat | tuple[PositiveFloat] | tuple[PositiveFloat, ...] = _IMAGENET["std"]

    def pair(self, first: str, second: str) -> tuple[int, int] | None:
        """Return two entries of `size`, if it has both. Older files give a number or a list in place of names."""
        if isinstance(self.size, int):
            return _pair({"shortest_edge": self.size, "longest_edge": self.max_size}, first, second)
        named = self.size if isinstance(self.size, dict) else dict(zip(("height", "width"), self.size, strict=True))
        return _pair(named, first, second)

    def scaling(self) -> dict[str, Any]:
        values = SCALINGS["0-1"] | {"scale": self.rescale_factor if self.do_rescale else 1.0}
        if self.do_normalize:
            for name, given in (("mean", self.image_mean), ("std", self.image_std)):
                values[name] = ((given if isinstance(given, tuple) else (given,)) * 3)[:3]
        return values


class FolderSettings(NamedTuple):
    conventions: Conventions
    size: tuple[int, int] | None
    """This is the height and width of an input that holds the processor's result for an image that is not tall."""
    files: list[Path]
    pads_under_a_mask: bool = False
    """Whether the model has only ever seen padding that a pixel mask marked, as DETR has."""


def read_folder_settings(folder: Path) -> FolderSettings:
    """Without a processor's file, the pixels follow the model's family."""
    config, path = _validate(_Config, _read(folder / CONFIG), folder / CONFIG), folder / PROCESSOR
    if not (stored := _read(path)) and config.model_type not in _MODEL_TYPES:
        return FolderSettings(Conventions(), None, [])
    kind = str(stored.get("image_processor_type") or stored.get("feature_extractor_type") or "")
    kind = kind.partition("ImageProcessor")[0].partition("FeatureExtractor")[0] or _MODEL_TYPES.get(
        config.model_type, ""
    )
    stated = {name: value for name, value in stored.items() if value is not None}
    processor = _validate(_Processor, _PROCESSORS.get(kind, {}) | stated, path)

    conventions, size = _pixel_conventions(processor)
    if not stored:
        conventions = _family_default(conventions, config)
    if kind not in _PROCESSORS:
        conventions = conventions.with_origin("unknown", ("resize", *SCALING))
    if config.model_type in _MODEL_TYPES:
        is_softmax, names = config.model_type in _SOFTMAX_TYPES or not config.use_focal_loss, config.class_names()
        conventions = conventions.with_values(
            "configuration",
            scores="softmax" if is_softmax else "sigmoid",
            class_names=names,
            class_count=len(names) + (config.model_type in _SOFTMAX_TYPES) if names else None,
        )
    is_masked = kind in _MASKING and not (processor.do_pad and processor.pad_size)
    has_size = stored or config.model_type not in _SQUARE_TYPES
    return FolderSettings(conventions, size if has_size else None, [folder / CONFIG, path], is_masked)


def _pixel_conventions(processor: _Processor) -> tuple[Conventions, tuple[int, int] | None]:
    """Return the conventions and the input's size. The processors try the three kinds of size in this order."""
    edges = processor.pair("shortest_edge", "longest_edge")
    bounds = None if edges else processor.pair("max_height", "max_width")
    exact = None if edges or bounds else processor.pair("height", "width")
    padded = _pair(processor.pad_size or {}, "height", "width") if processor.do_pad else None
    conventions = Conventions().with_values(
        "configuration",
        resize="stretch" if exact else "pad",
        limit=(bounds or exact) if padded not in (None, bounds or exact) else None,
        edges=edges,
        resample=processor.resample.name.lower(),
        antialias=processor.antialias,
        channels="rgb",
        **processor.scaling(),
    )
    if not (processor.do_resize and (edges or bounds or exact)):  # The model's owners resized with code of their own.
        return conventions.with_values("unknown", resize="stretch", limit=None, edges=None), padded or exact
    return conventions, padded or edges or bounds or exact


def _family_default(conventions: Conventions, config: _Config) -> Conventions:
    conventions = conventions.with_origin("family default", PIXEL_SETTINGS)
    if config.model_type in _SQUARE_TYPES:
        return conventions.with_values("family default", resize="stretch", edges=None)
    # DEIMv2 normalizes for its vision transformers, and not for its convolutional backbones.
    if "vit" in str((config.backbone_config or {}).get("model_type")):
        return conventions.with_origin("unknown", SCALING)
    return conventions


def _pair(sizes: Mapping[str, int | None], first: str, second: str) -> tuple[int, int] | None:
    one, other = sizes.get(first), sizes.get(second)
    return (one, other) if one and other else None


class _Object(BaseModel, extra="allow"):
    """Any JSON object."""


def _read(path: Path) -> dict[str, Any]:
    return _validate(_Object, read_settings(path), path).model_dump() if path.exists() else {}


def _validate(kind: type[_Settings], stored: str | dict[str, Any], path: Path) -> _Settings:
    try:
        return kind.model_validate_json(stored) if isinstance(stored, str) else kind.model_validate(stored)
    except ValidationError as error:
        problem = error.errors()[0]
        keys = [str(key) for key in problem["loc"] if str(key).isidentifier()]  # The rest name the members of unions.
        raise InputError(": ".join([str(path), *keys, problem["msg"]])) from error
