"""How pixels go into a detector and detections come out. ONNX metadata, reference data and the manifest store it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from detrt.errors import InputError

Resize = Literal["stretch", "pad"]
Resample = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
ChannelOrder = Literal["rgb", "bgr"]
SizeOrder = Literal["wh", "hw"]
Scaling = Literal["0-1", "imagenet", "0-255"]
Scores = Literal["sigmoid", "softmax"]
Background = Literal["none", "first", "last"]
BoxFormat = Literal["cxcywh", "xyxy", "xywh", "yxyx", "cxcywh-pixels", "xyxy-pixels", "xywh-pixels", "yxyx-pixels"]
"""With `-pixels` they are in pixels of the image before it was resized, and else in the signature's `frame`."""
Column = Literal["box", "score", "label", "scores"]
"""A box takes four columns of a row, and `scores` takes all that are left, one for each class."""

Origin = Literal["option", "metadata", "configuration", "measurement", "family default", "unknown"]
"""These are the sources of a convention, from the best to the worst. An unknown one only holds a placeholder."""
SCALING = ("scale", "mean", "std")
PIXEL_SETTINGS = ("resize", "resample", "channels", *SCALING)
SETTINGS = (*PIXEL_SETTINGS, "sizes", "scores", "background", "class_names", "signature")
"""These are the conventions that each have an origin."""

SCALINGS: dict[Scaling, dict[str, Any]] = {
    "0-1": {"scale": 1 / 255, "mean": (0.0, 0.0, 0.0), "std": (1.0, 1.0, 1.0)},
    "imagenet": {"scale": 1 / 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "0-255": {"scale": 1.0, "mean": (0.0, 0.0, 0.0), "std": (1.0, 1.0, 1.0)},
}
ROLES = ("logits", "boxes", "scores", "labels", "rows", "counts")
_ROLE_SETS = ({"logits", "boxes"}, {"scores", "boxes"}, {"labels", "scores", "boxes"}, {"rows"}, {"rows", "labels"})
_QUESTIONS = dict.fromkeys(SCALING, "how its pixels are scaled (--scaling 0-1, imagenet or 0-255; or --mean and --std)")
_QUESTIONS |= {
    "resize": "whether images are stretched or padded (--resize stretch or pad)",
    "sizes": "which side comes first in its input of sizes (--size-order wh or hw)",
    "scores": "how its logits become scores (--scores sigmoid or softmax)",
    "signature": "what its boxes hold (--box-format and --box-frame, and for rows --columns)",
}
"""These are the conventions that can be unknown, each with the options that settle it."""


@dataclass(frozen=True)
class Preprocessing:
    """Resize an RGB image to the input's size, then take `(pixel * scale - mean) / std`."""

    resize: Resize = "stretch"
    """`pad` keeps the aspect and fills the right or bottom with zeros, after normalizing."""
    resample: Resample = "bilinear"
    scale: float = 1 / 255
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """This and `std` are for red, green and blue, whatever the order of the input's channels."""
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)
    antialias: bool = True
    """Pillow's filters widen as an image shrinks. OpenCV's bilinear and bicubic filters do not."""
    channels: ChannelOrder = "rgb"
    limit: tuple[int, int] | None = None
    """The image is resized into this height and width, if they are less than the input's. The rest is padding."""
    edges: tuple[int, int] | None = None
    """Under `pad`, the image's shorter side gets the first length, unless its longer side would exceed the second."""
    sizes: SizeOrder = "wh"
    """This is the order of the sides in an input that takes each image's size."""
    bits: int | None = None
    """This is how many bits the pixels of 16-bit images use, if the user has said."""


@dataclass(frozen=True)
class Frames:
    """A camera's frames: uint8, with the channels last."""

    size: tuple[int, int]
    """This is their height and width."""
    channels: ChannelOrder = "rgb"

    def __str__(self) -> str:
        return f"{self.channels.upper()} frames {self.size[0]} high and {self.size[1]} wide"


@dataclass(frozen=True)
class InGraph:
    """The model's own pre-processing, for a graph that was given another input and makes the model's from it."""

    preprocessing: Preprocessing
    size: tuple[int, int]
    """This is the height and width of the model's own input."""
    frames: Frames | None = None
    """The graph takes these. Without any it is in DeepStream's form, and takes resized pixels from 0 to 255."""
    extent: tuple[float, float] | None = None
    """The model's own boxes are fractions of this width and height in a frame's pixels. Padding makes it larger."""


@dataclass(frozen=True, kw_only=True)
class Signature:
    """The names of the outputs that hold the detections, and what their numbers mean."""

    logits: str | None = None
    boxes: str | None = None
    scores: str | None = None
    """There is a score for each class, or with `labels` one for each box."""
    labels: str | None = None
    rows: str | None = None
    counts: str | None = None
    """The other outputs list the whole batch's detections, and this one says how many each image has."""
    box_format: BoxFormat = "cxcywh"
    columns: tuple[Column, ...] | None = None
    """This is what each of the `rows` holds. None is a box and then a score and a label, or else `scores`."""
    frame: tuple[float, float] = (1.0, 1.0)
    """This is the width and height of a box that covers the model's whole input."""

    def __post_init__(self) -> None:
        if self.roles().keys() - {"counts"} not in _ROLE_SETS:
            choices = "; ".join(" and ".join(sorted(roles)) for roles in _ROLE_SETS)
            raise InputError(f"--outputs must name one of these sets, and perhaps counts: {choices}")
        allowed = [["box", "score"]] if self.labels else [["box", "label", "score"], ["box", "scores"]]
        if self.columns is not None and not (self.rows and sorted(self.columns) in allowed):
            choices = " or ".join(",".join(columns) for columns in allowed)
            raise InputError(f"--columns is for an output of rows, and must list {choices}, in the rows' order")

    def roles(self) -> dict[str, str]:
        return {role: getattr(self, role) for role in ROLES if getattr(self, role)}

    def is_among(self, outputs: Collection[str]) -> bool:
        return all(name in outputs for name in self.roles().values())

    @property
    def corner_offsets(self) -> tuple[float, ...] | None:
        """Each corner lies this share of the box's size from its first two numbers. None is for boxes of corners."""
        return {"cxcywh": (-0.5, -0.5, 0.5, 0.5), "xywh": (0, 0, 1, 1)}.get(self.box_format.partition("-")[0])

    @property
    def has_y_first(self) -> bool:
        return self.box_format.startswith("yxyx")

    @property
    def in_image_pixels(self) -> bool:
        return self.box_format.endswith("-pixels")


@dataclass(frozen=True)
class Conventions:
    """A model's conventions. The defaults are RT-DETR's."""

    preprocessing: Preprocessing = Preprocessing()
    """This makes the graph's input from an image."""
    scores: Scores = "sigmoid"
    """This says how logits become scores."""
    class_names: tuple[str, ...] | None = None
    """An id that stands for no class has an empty name."""
    signature: Signature | None = None
    """This is None where the outputs have a known family's names."""
    origins: dict[str, Origin] = field(default_factory=dict, compare=False)
    """Where each of the `SETTINGS` came from."""
    background: Background | None = None
    """This is the class that means "no object". None is the last under softmax, and no class under sigmoid."""
    class_count: int | None = field(default=None, compare=False)
    """The class head has this many outputs, the background's among them."""
    in_graph: InGraph | None = None

    @property
    def frames(self) -> Frames | None:
        return self.in_graph.frames if self.in_graph else None

    def of_model(self) -> "Conventions":
        """Return them with the model's own pre-processing, wherever that now happens."""
        return replace(self, preprocessing=self.in_graph.preprocessing, in_graph=None) if self.in_graph else self

    @property
    def background_class(self) -> Background:
        return self.background or ("last" if self.scores == "softmax" else "none")

    @property
    def has_unplaced_spare(self) -> bool:
        """rfdetr's models have a spare logit, which older ones put first and newer ones last."""
        is_rfdetr = self.signature is not None and self.signature.roles() == {"logits": "labels", "boxes": "dets"}
        return is_rfdetr and self.background is None

    def with_origin(self, origin: Origin, settings: Iterable[str] = SETTINGS) -> "Conventions":
        return replace(self, origins=self.origins | dict.fromkeys(settings, origin))

    def with_values(self, origin: Origin, **values: Any) -> "Conventions":
        """Set fields of this class and of its `preprocessing`, and record where they came from."""
        pixels = {name: value for name, value in values.items() if hasattr(self.preprocessing, name)}
        others = {name: value for name, value in values.items() if name not in pixels}
        changed = replace(self, preprocessing=replace(self.preprocessing, **pixels), **others)
        return changed.with_origin(origin, [name for name in values if name in SETTINGS])

    def value_of(self, setting: str) -> Any:
        return getattr(self.preprocessing if hasattr(self.preprocessing, setting) else self, setting)

    def filled_from(self, other: "Conventions") -> "Conventions":
        """Take from `other` what it knows about the pixels and the scores, and this does not."""
        filled = self
        for name in (*PIXEL_SETTINGS, "scores"):
            if self.is_unknown(name) and not other.is_unknown(name):
                filled = filled.with_values(other.origins.get(name, "metadata"), **{name: other.value_of(name)})
        return filled

    def is_unknown(self, *settings: str) -> bool:
        return any(self.origins.get(name) == "unknown" for name in settings)

    def unknown(self) -> list[str]:
        """Say in words what nothing has decided, with the options that would."""
        if self.is_unknown("signature") and self.signature is None:
            return ["which outputs hold detections, as they are of no known family (--outputs ROLE=NAME,...)"]
        needless = "scores" if self.signature and not self.signature.logits else None
        return list(
            dict.fromkeys(text for name, text in _QUESTIONS.items() if self.is_unknown(name) and name != needless)
        )

    def likely_scalings(self) -> list[Preprocessing]:
        """FP16 is made safe for these. Pixels up to 255 are not among the guesses, as few layers would stay FP16."""
        guesses: tuple[Scaling, ...] = ("0-1", "imagenet") if self.is_unknown(*SCALING) else ()
        return list(dict.fromkeys([self.preprocessing, *(replace(self.preprocessing, **SCALINGS[g]) for g in guesses)]))

    def still_assumed(self, assumed: Iterable[str]) -> list[str]:
        """Leave out the guesses about conventions that 0.1.0 recorded, once an option has settled them."""
        settled = tuple(f"--{name} " for name, origin in self.origins.items() if origin == "option")
        return [line for line in assumed if not line.startswith(settled)]

    def require_known(self, purpose: str) -> None:
        if questions := self.unknown():
            advice = " Enough varied images can also show the scaling." if _QUESTIONS["mean"] in questions else ""
            raise InputError(f"{purpose} depends on what the model does not say: {'; '.join(questions)}.{advice}")
