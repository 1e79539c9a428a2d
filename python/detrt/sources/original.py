"""Opening a MODEL as the original that everything made from it is checked against."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from detrt.conventions import SCALING, Conventions, Frames
from detrt.detection.backend import Backend
from detrt.detection.feeding import can_feed
from detrt.detection.images import find_images
from detrt.detection.scaling import measure_scaling
from detrt.files import readable
from detrt.graph.compile import read_network
from detrt.graph.network import Network
from detrt.graph.report import Source
from detrt.options import CheckOptions, ModelOptions, ParityOptions
from detrt.parity.annotated import AnnotatedImages
from detrt.parity.check import Standard
from detrt.parity.graph_runner import GraphRunner
from detrt.parity.image_split import ImageSplit, split_images
from detrt.parity.reference import Reference, record_outputs
from detrt.parity.runner import Runner
from detrt.parity.sampling import make_samples
from detrt.progress import Notice, Progress
from detrt.shapes import Shapes
from detrt.sources.candidates import OpenCandidate
from detrt.sources.checkpoints import load_checkpoint
from detrt.sources.evidence.picture_shape import PictureSizes
from detrt.sources.names import Model, is_onnx
from detrt.sources.onnx_model import prepare_network
from detrt.tensors import TensorSpec, image_input, image_layout, smallest_batch


@dataclass(frozen=True)
class Original:
    """A checkpoint in PyTorch, or an ONNX file in ONNX Runtime."""

    name: str
    files: list[Path]
    """The first has the weights."""
    inputs: dict[str, TensorSpec]
    conventions: Conventions
    assumed: list[str]
    """These are the settings of the network itself, such as its count of queries, that had to be assumed."""
    runner: Runner
    dithered: Runner
    """This runs it with slightly disturbed weights, to show how much rounding would change its results."""
    make_network: Callable[[], Network]
    is_compiled: bool = False
    """Whether it has already been through detrt's passes, and so is not the true original."""
    source: Source | None = None
    """This is the model that it was made from, if it is a graph that `build` kept."""
    is_quantized: bool = False

    def network(self) -> Network:
        """Return a network that the caller may edit."""
        network = self.make_network()
        network.conventions = self.conventions
        return network

    def with_measured_scaling(self, images: Path | None, progress: Progress, *, is_needed: bool = False) -> "Original":
        """Let the user's images decide a scaling that nothing else has."""
        if not (images and self.conventions.is_unknown(*SCALING) and can_feed(self.inputs)):
            return self
        with ExitStack() as resources:
            backend = Backend.on_cpu(self.runner.name, self.inputs, self.runner.load(resources))
            return replace(
                self,
                conventions=measure_scaling(
                    backend, self.conventions, find_images(images), progress, is_needed=is_needed
                ),
            )

    def ready_to_calibrate(self, options: CheckOptions, progress: Progress) -> tuple["Original", ImageSplit | None]:
        """Part the images for INT8, and settle the conventions that its ranges and its loss depend on.

        A model that is quantized already keeps its scales, and gets no split.
        """
        if self.is_quantized:
            progress(Notice("The model is quantized already, so it is not calibrated again"))
            return self, None
        split = split_images(options, self.conventions.preprocessing.bits)
        original = self.with_measured_scaling(options.images, progress, is_needed=True)
        original.conventions.require_known("--precision int8")
        return original, split

    def record(
        self,
        options: CheckOptions,
        progress: Progress,
        views: int | None = None,
        files: Sequence[Path] = (),
        frames: Frames | None = None,
    ) -> Reference:
        """With `frames`, each image is first made into one, unless this model takes frames itself."""
        frame_size = frames.size if frames and not self.conventions.in_graph else None
        samples = make_samples(self.inputs, self.conventions.preprocessing, options, views, files, frame_size)
        signature = self.conventions.signature
        return Reference(
            f"{self.name} in {self.runner.name}",
            not self.is_compiled,
            self.conventions,
            samples,
            smallest_batch(self.inputs),
            record_outputs(self.runner, samples, f"Running the original in {self.runner.name}", progress, signature),
            record_outputs(self.dithered, samples, "Measuring rounding noise", progress, signature),
        )

    def standard(
        self, options: CheckOptions, progress: Progress, split: ImageSplit | None = None, frames: Frames | None = None
    ) -> Standard:
        """Run it on the check's images, and on any annotated ones. With a `split`, calibration sees none of them."""
        annotated = (
            AnnotatedImages(self.runner, self.conventions, options, progress, split) if options.annotations else None
        )
        reference = self.record(options, progress, files=split.judged if split else (), frames=frames)
        return Standard(reference, self.network, annotated, options.max_loss)


def open_original(
    model: Model,
    options: ModelOptions,
    shapes: Shapes,
    progress: Progress,
    images: Path | None = None,
    pictures: PictureSizes | None = None,
) -> Original:
    """`shapes` give the image size if the options do not. The `images` help to find the model's conventions.

    `pictures` are the sizes of what the model will see, if those are not the sizes of the `images`.
    """
    if is_onnx(model):
        return open_onnx(Path(model), options, shapes, progress, images, pictures)
    if options.size is None and len(shape := shapes.get("images", ())) == 4:
        options = replace(options, size=(shape[2], shape[3]))
    checkpoint = load_checkpoint(model, options, progress)
    from detrt.model import export
    from detrt.model.runner import TorchRunner

    def export_network() -> Network:
        progress("Exporting to ONNX")
        return export.export_network(checkpoint)

    runner = TorchRunner(checkpoint)
    return Original(
        readable(model),
        checkpoint.files,
        dict(runner.inputs),
        checkpoint.conventions,
        checkpoint.assumed,
        runner,
        TorchRunner(checkpoint, dithered=True),
        export_network,
    )


def open_original_of(opened: OpenCandidate, model: Model, options: ParityOptions, progress: Progress) -> Original:
    """Open a model at the image size of something that was made from it, which may know more of its conventions."""
    inputs, shapes, images = opened.candidate.runner.inputs, options.shapes, options.check.images
    in_graph = opened.conventions.in_graph if opened.conventions else None
    size = in_graph.size if in_graph else _image_size(inputs)
    if not is_onnx(model):
        shapes = {"images": (1, 3, *size)} if size else {}
    elif in_graph:
        shapes = {}
    original = open_original(
        model, options.model, shapes, progress, images, [size[::-1]] if size and all(size) else None
    )
    if opened.conventions:
        original = replace(original, conventions=original.conventions.filled_from(opened.conventions.of_model()))
    return original.with_measured_scaling(images, progress, is_needed=bool(options.check.annotations))


def _image_size(inputs: Mapping[str, TensorSpec]) -> tuple[int, int] | None:
    """Return the height and width of the image input, if there is one. A side that is free counts as 0."""
    image = image_input(inputs)
    layout = image_layout(inputs[image].shape) if image else None
    return (layout.size[0] or 0, layout.size[1] or 0) if layout else None


def open_onnx(
    path: Path,
    options: ModelOptions,
    shapes: Shapes,
    progress: Progress,
    images: Path | None,
    pictures: PictureSizes | None,
) -> Original:
    progress(f"Reading {path}")
    network, files = read_network(path)
    prepare_network(network, path, options, shapes, images, pictures)
    assert network.conventions is not None
    source = network.report.source
    return Original(
        readable(path),
        files,
        network.inputs,
        network.conventions,
        source.assumed if source else [],
        GraphRunner(network, "exact"),
        GraphRunner(network, "dithered"),
        network.copy,
        network.compiled,
        source,
        network.precision == "int8",
    )
