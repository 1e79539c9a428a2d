"""What the passes did to a network, and what they would not do. A compiled file and a manifest both store it."""

from dataclasses import dataclass, field

ATTENTION_RULE = "attention"


@dataclass(frozen=True)
class Source:
    """The model that the user first named."""

    model: str
    sha256: str
    """This is the hash of the weights file or the ONNX file."""
    assumed: list[str]
    """The model does not store these settings, so their published defaults were taken."""


@dataclass(frozen=True)
class Refusal:
    """Why a rule did not rewrite a part of the graph that it had found."""

    rule: str
    node: str
    reason: str


@dataclass(frozen=True)
class LeftAlone:
    """An attention layer whose GridSample nodes stay in the graph."""

    node: str
    reason: str


@dataclass(frozen=True)
class Translation:
    """Another tool's nodes of one type, which were written in standard operators when the file was read."""

    operator: str
    nodes: int
    file_opset: int
    opset: int
    """This is above the file's opset if that has no GridSample."""
    checked_against: str = "the operator's definition in standard ONNX operators, and not its maker's plugin"


@dataclass(frozen=True)
class KeptBack:
    """A convolution that is not in INT8."""

    node: str
    reason: str


@dataclass(frozen=True)
class MeasuredLoss:
    """The AP points, of 100, that a quantized graph loses on images that calibration did not see."""

    points: float
    standard_error: float
    """This comes from how much the loss differs among the images."""
    limit: float
    annotations: str | None
    """The loss is of true AP on these annotations. With None, it is estimated from the original's detections."""
    images: int
    keeps_budget: bool
    """Whether the graph passed its check, with a standard error to spare."""
    doubts: list[str]
    """These say why that check failed or was inconclusive."""
    limit_without_annotations: float | None = None
    """A later build from this graph and its reference data holds the estimate to this, unless it is given a limit."""

    def __str__(self) -> str:
        kind = "of true AP" if self.annotations else "of AP by estimate"
        return f"a loss of {self.points:.2f} +/- {self.standard_error:.2f} points {kind} (limit {self.limit:g})"


@dataclass(frozen=True)
class Quantization:
    """What `--precision int8` chose."""

    layers: list[str]
    """These convolutions are in INT8."""
    kept_back: list[KeptBack]
    share_of_convolutions: float
    """This is their share of the convolutions' multiply-adds, from 0 to 1."""
    share_of_all: float
    """This counts the matmuls' too."""
    estimated_for: str
    estimated_microseconds_saved: float
    """This is for the GPU and the batch that `estimated_for` names. It comes from a model, and was not timed."""
    calibration_images: int
    loss: MeasuredLoss


@dataclass(frozen=True)
class GraphSize:
    weight_bytes: int
    multiply_adds: int | None
    """These are of the convolutions and matmuls, for one image. None means that they could not be counted."""


@dataclass(frozen=True)
class SizeChange:
    """The graph as a command read it, and as its passes left it. Added pre- and post-processing is not counted."""

    before: GraphSize
    after: GraphSize


@dataclass
class Report:
    source: Source | None = None
    """Only the graph that `build` keeps has a source, so that an engine built from it again can name it."""
    counts: dict[str, int] = field(default_factory=dict)
    """How often each change was made, by the words that describe it."""
    refusals: list[Refusal] = field(default_factory=list)
    overflowing: list[str] = field(default_factory=list)
    """These tensors stay FP32 because they are too large for FP16."""
    translations: list[Translation] = field(default_factory=list)
    quantization: Quantization | None = None
    source_size: GraphSize | None = None
    """This is the size of the `source`, which a build from the kept graph still compares with."""

    def count(self, change: str, times: int = 1) -> None:
        if times:
            self.counts[change] = self.counts.get(change, 0) + times

    def rewrites(self) -> list[str]:
        return [f"{times} {change}" for change, times in self.counts.items()]

    def left_alone(self) -> list[LeftAlone]:
        return [LeftAlone(refusal.node, refusal.reason) for refusal in self.refusals if refusal.rule == ATTENTION_RULE]
