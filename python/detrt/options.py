"""What the commands and the Python API can be told."""

from dataclasses import asdict, dataclass, field, replace
from itertools import dropwhile
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from annotated_types import Gt, Interval

from detrt.conventions import Background, BoxFormat, ChannelOrder, Column, Resample, Resize, Scaling, Scores, SizeOrder
from detrt.errors import InputError
from detrt.shapes import MAX_BATCH, MAX_SIDE

Precision = Literal["fp16", "fp32"]
Numerics = Literal["int8", "fp16", "fp32"]
"""A graph is INT8 if any of it is quantized, and else has the precision of its narrowest floats."""
Part = Literal["detector", "head", "decoder"]
Sampling = Literal["default", "discrete"]
SwapAttention = Literal["both", "plugin", "portable"]
BuildAttention = Literal["auto", "plugin", "portable"]
BoxFrame = Literal["fraction", "input", "image"]
ClassMatch = Literal["name", "order", "id"]

MAX_SAMPLES = 256
MAX_DENOISING = 4096

_Positive = Annotated[int, Gt(0)]
_Deviation = Annotated[float, Gt(0)]
_Side = Annotated[int, Interval(gt=0, le=MAX_SIDE)]
_Batch = Annotated[int, Interval(gt=0, le=MAX_BATCH)]
_Samples = Annotated[int, Interval(gt=0, le=MAX_SAMPLES)]
_Points = Annotated[float, Interval(ge=0, le=100)]
_Shapes = dict[str, tuple[_Positive, ...]]
Options = TypeVar("Options")
_GROUPS = frozenset({"build", "check", "engine", "model", "run", "timing"})
"""These fields only hold other options. An error leaves them out, since the command line has no such groups."""


def float_precision(precision: Numerics) -> Precision:
    """Under INT8, all that is not quantized follows the FP16 plan."""
    return "fp16" if precision == "int8" else precision


def of_kind(options: Options | None, kind: type[Options]) -> Options:
    """Return the options that a function was given, or the defaults of their `kind` for None."""
    if options is not None and not isinstance(options, kind):
        raise InputError(f"the options must be a {kind.__name__}, not a {type(options).__name__}")
    return kind() if options is None else options


def validated(options: Options | None, kind: type[Options]) -> Options:
    """Check and convert the options' values, so that a path may be a string and a tuple a list."""
    from pydantic import TypeAdapter, ValidationError  # Late, since --help needs this module.

    fields: Any = of_kind(options, kind)
    try:
        return TypeAdapter(kind).validate_python(asdict(fields))
    except ValidationError as error:
        problem = error.errors()[0]
        *outer, last = (part for part in problem["loc"] if isinstance(part, str))
        name = ".".join([*dropwhile(_GROUPS.__contains__, outer), last])
        raise InputError(f"{name} cannot be {problem['input']!r}: {problem['msg']}") from error


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """How to read a model. None keeps what the model, the files beside it or its behaviour show."""

    size: tuple[_Side, _Side] | None = None
    """The image's height and width."""
    queries: _Positive | None = None
    eval_idx: int | None = None
    """The decoder layer whose results are used."""
    heads: _Positive | None = None
    encoder_heads: _Positive | None = None
    encoder_levels: tuple[int, ...] | None = None
    sampling: Sampling | None = None
    positions: Literal["current", "legacy"] | None = None
    scaling: Scaling | None = None
    mean: tuple[float, float, float] | None = None
    """This is subtracted from pixels that run from 0 to 1, which are then divided by `std`."""
    std: tuple[_Deviation, _Deviation, _Deviation] | None = None
    channels: ChannelOrder | None = None
    resize: Resize | None = None
    resample: Resample | None = None
    antialias: bool | None = None
    size_order: SizeOrder | None = None
    """This is the order of the sides in an input that takes each image's size."""
    bits: Annotated[int, Interval(ge=8, le=16)] | None = None
    """This is how many bits the pixels of 16-bit images use."""
    outputs: dict[Literal["logits", "boxes", "scores", "labels", "rows", "counts"], str] | None = None
    """For an ONNX file of no known family: the name of the output that has each role."""
    columns: tuple[Column, ...] | None = None
    box_format: BoxFormat | None = None
    box_frame: BoxFrame | tuple[_Positive, _Positive] | None = None
    """Boxes are fractions, or pixels of the input, of the image, or of a picture of this height and width."""
    scores: Scores | None = None
    background: Background | None = None
    class_names: tuple[str, ...] | None = None

    @property
    def describes_outputs(self) -> bool:
        return self != self.without_outputs()

    def without_outputs(self) -> "ModelOptions":
        return replace(self, outputs=None, columns=None, box_format=None, box_frame=None)


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    model: ModelOptions = field(default_factory=ModelOptions)
    part: Part = "detector"
    denoising: Annotated[int, Interval(ge=0, le=MAX_DENOISING)] = 0
    """Export the decoder as training calls it: with this many more queries, a mask, and every layer's results."""


@dataclass(frozen=True, kw_only=True)
class SwapOptions:
    model: ModelOptions = field(default_factory=ModelOptions)
    precision: Numerics | None = None
    """None keeps the file's types."""
    attention: SwapAttention = "both"
    """The file holds plugin nodes with their portable body, the nodes alone, or the body alone."""
    shapes: _Shapes = field(default_factory=dict)
    """Sizes for the inputs' free dimensions. A batch axis that works stays free."""
    slim: bool = True
    """Also rewrite the graph around the attention, to do less work for the same result."""
    images: Path | None = None
    """A folder of images, which show the scaling and the tensors that overflow FP16. None generates pictures."""
    samples: _Samples | None = None
    annotations: Path | None = None
    match: ClassMatch | None = None
    max_loss: _Points | None = None
    """These four say how the loss of INT8 is judged, as in `CheckOptions`."""
    frames: tuple[_Side, _Side] | None = None
    """The graph takes uint8 frames of this height and width, resizes them itself, and gives final detections."""
    bgr: bool = False
    """The `frames` are in OpenCV's order of colours."""


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """The inputs on which results are compared, and how much accuracy may be lost."""

    images: Path | None = None
    """A folder of images. None generates pictures."""
    samples: _Samples | None = None
    """The most images to use. None compares 32, or 8 large generated pictures, and scores all annotated ones."""
    annotations: Path | None = None
    """A COCO annotation file for the `images`. The candidate must then keep the original's AP on them."""
    match: ClassMatch | None = None
    """How classes stand for the annotations' categories. None takes the one rule that fits."""
    max_loss: _Points | None = None
    """The AP points, of 100, that may be lost. Up to 0.5 it tightens the check, and above that it accepts a loss."""


@dataclass(frozen=True, kw_only=True)
class TimingOptions:
    """The defaults and their units are trtexec's."""

    warm_up: Annotated[float, Interval(ge=0, le=600_000)] = 200
    """This is in milliseconds."""
    duration: Annotated[float, Interval(gt=0, le=3600)] = 3
    """Each measurement lasts this many seconds."""


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    model: ModelOptions = field(default_factory=ModelOptions)
    check: CheckOptions = field(default_factory=CheckOptions)
    timing: TimingOptions = field(default_factory=TimingOptions)
    """On a GPU, an INT8 engine is timed against FP16 for this long."""
    precision: Numerics = "fp16"
    """INT8 is calibrated on the check's images, within its `max_loss`."""
    slim: bool = True
    attention: BuildAttention = "auto"
    min_shapes: _Shapes = field(default_factory=dict)
    opt_shapes: _Shapes = field(default_factory=dict)
    max_shapes: _Shapes = field(default_factory=dict)
    """The three may differ in the batch alone. The default is a batch of 1."""
    reference: Path | None = None
    """Reference data from an earlier build, to check against in place of the model. None takes the data that
    lies beside a swapped file that `build` kept."""
    timing_cache: Path | None = None
    """A folder for TensorRT's timing caches. None is in the user's cache folder."""
    end_to_end: bool = False
    """The engine takes uint8 pixels and the images' sizes, and gives labels, boxes in pixels and scores."""
    frames: tuple[_Side, _Side] | None = None
    """The engine takes uint8 frames of this height and width, resizes them itself, and gives final detections."""
    bgr: bool = False
    """The `frames` are in OpenCV's order of colours."""
    embed_plugin: bool = False
    tensorrt_root: Path | None = None
    """The folder that holds TensorRT's `include`. None is `$TENSORRT_ROOT`, then the system's folders."""


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    """How an engine is loaded."""

    allow_host_code: bool = False
    """Load an engine that embeds a plugin library, which then runs on this machine."""
    tensorrt_root: Path | None = None


@dataclass(frozen=True, kw_only=True)
class ParityOptions:
    model: ModelOptions = field(default_factory=ModelOptions)
    check: CheckOptions = field(default_factory=CheckOptions)
    shapes: _Shapes = field(default_factory=dict)
    """Sizes for free dimensions."""
    save: Path | None = None
    """Where to write the reference data."""
    engine: EngineOptions = field(default_factory=EngineOptions)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How a model or an engine is run on images."""

    model: ModelOptions = field(default_factory=ModelOptions)
    engine: EngineOptions = field(default_factory=EngineOptions)
    batch: _Batch | None = None
    """None is an engine's optimum, a file's fixed batch, or 1."""
    cuda_graphs: bool = True


@dataclass(frozen=True, kw_only=True)
class DetectOptions:
    run: RunOptions = field(default_factory=RunOptions)
    threshold: Annotated[float, Interval(ge=0, le=1)] = 0.5
    """The score that a detection must exceed."""


@dataclass(frozen=True, kw_only=True)
class EvalOptions:
    run: RunOptions = field(default_factory=RunOptions)
    match: ClassMatch | None = None
    """How classes stand for categories. None takes the one rule that fits."""


@dataclass(frozen=True, kw_only=True)
class ProfileOptions:
    timing: TimingOptions = field(default_factory=TimingOptions)
    engine: EngineOptions = field(default_factory=EngineOptions)
    batches: tuple[_Batch, ...] = ()
    """With none, sizes across the engine's range are timed."""
    images: Path | None = None
    """A folder of images to time on. None generates pictures."""
    frame_size: tuple[_Side, _Side] | None = None
    """Frames of this height and width are timed from the host to boxes. None is the engine's own, or 1080x1920."""
    bgr: bool | None = None
    """Whether those frames are in OpenCV's order of colours. None is the engine's own order, or RGB."""


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    model: ModelOptions = field(default_factory=ModelOptions)
    check: CheckOptions = field(default_factory=CheckOptions)
    timing: TimingOptions = field(default_factory=TimingOptions)
    precision: Numerics = "fp16"
    """With INT8, the ways to run the attention are FP16, and an INT8 engine joins them."""
    shapes: _Shapes = field(default_factory=dict)
    """Sizes for free dimensions, the batch among them. The default is a batch of 1."""
    slim: bool = True
    tensorrt_root: Path | None = None
    frame_size: tuple[_Side, _Side] | None = None
    bgr: bool | None = None
    """These two describe the frames that are timed from the host to boxes, as in `ProfileOptions`."""


@dataclass(frozen=True, kw_only=True)
class TritonOptions:
    name: str | None = None
    """None is the engine's."""
    version: _Positive | None = None
    """None is 1, unless that would replace one of several versions."""
    instances: Annotated[int, Interval(gt=0, le=64)] | None = None
    """Triton loads this many copies of the model on each GPU. None keeps the configuration's, or is 1 in a new one."""
    queue_delay: Annotated[int, Interval(ge=0, le=60_000_000)] | None = None
    """How many microseconds a request may wait to share a batch. None keeps the configuration's, or is 100."""
    engine: EngineOptions = field(default_factory=EngineOptions)


@dataclass(frozen=True, kw_only=True)
class DeepStreamOptions:
    build: BuildOptions = field(default_factory=BuildOptions)
    """`frames`, `end_to_end` and `embed_plugin` cannot be used."""
    sources: tuple[str, ...] = field(default=(), repr=False)
    """Each is a URL, a file or /dev/videoN. With none, the folder's stay, or it plays DeepStream's sample video."""
    source_size: tuple[_Side, _Side] | None = None
    """This is the sources' height and width. None is 1080 by 1920, and 480 by 640 for a camera."""
    display: bool = False
    """deepstream-app shows the boxes in a window."""
    threshold: Annotated[float, Interval(ge=0, le=1)] | None = None
    """This is the lowest score of a detection. None keeps the folder's, or is that of `DetectOptions`."""
    batch: _Batch | None = None
    """The engine takes batches from 1 to this size. None is the number of sources, unless `build` has shapes."""
