"""Opening a MODEL as the original that everything made from it is checked against."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from detrt.conventions import Conventions
from detrt.errors import InputError
from detrt.files import readable
from detrt.graph.compile import read_network
from detrt.graph.network import Network
from detrt.graph.passes.preparation import fix_baked_batch, fix_sizes
from detrt.graph.report import Source
from detrt.options import CheckOptions, ModelOptions
from detrt.parity.annotated import AnnotatedImages
from detrt.parity.candidate import Candidate
from detrt.parity.check import Standard
from detrt.parity.graph_runner import GraphRunner
from detrt.parity.reference import Reference, record_outputs
from detrt.parity.runner import Runner
from detrt.parity.samples import make_samples
from detrt.progress import Progress
from detrt.shapes import Shapes
from detrt.sources.checkpoints import load_checkpoint
from detrt.sources.conventions import find_conventions
from detrt.sources.names import Model, is_onnx
from detrt.tensors import TensorSpec, image_input, image_layout, require_image, smallest_batch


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
    network: Callable[[], Network]
    """This gives a network that the caller may edit."""
    is_compiled: bool = False
    """Whether it has already been through detrt's passes, and so is not the true original."""
    source: Source | None = None
    """This is the model that it was made from, if it is a graph that `build` kept."""

    def record(self, options: CheckOptions, progress: Progress, views: int | None = None) -> Reference:
        samples = make_samples(self.inputs, self.conventions.preprocessing, options, views)
        return Reference(
            f"{self.name} in {self.runner.name}",
            not self.is_compiled,
            self.conventions,
            samples,
            smallest_batch(self.inputs),
            record_outputs(self.runner, samples, f"Running the original in {self.runner.name}", progress),
            record_outputs(self.dithered, samples, "Measuring rounding noise", progress),
        )

    def standard(self, options: CheckOptions, progress: Progress) -> Standard:
        """Run it on the check's images, and on the annotated ones if there are any."""
        annotated = AnnotatedImages(self.runner, self.conventions, options, progress) if options.annotations else None
        return Standard(self.record(options, progress), self.network, annotated, options.max_loss)


def open_original(model: Model, options: ModelOptions, shapes: Shapes, progress: Progress) -> Original:
    """`shapes` give the image size if the options do not."""
    if is_onnx(model):
        return _open_onnx(Path(model), options, shapes, progress)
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


def open_original_of(
    candidate: Candidate, model: Model, options: ModelOptions, shapes: Shapes, progress: Progress
) -> Original:
    """Open a model at the image size of something that was made from it."""
    inputs = candidate.runner.inputs
    if not is_onnx(model):
        image = image_input(inputs)
        layout = image_layout(inputs[image].shape) if image else None
        shapes = {"images": (1, 3, *(side or 0 for side in layout.size))} if layout else {}
    return open_original(model, options, shapes, progress)


def _open_onnx(path: Path, options: ModelOptions, shapes: Shapes, progress: Progress) -> Original:
    if options.queries or options.eval_idx is not None or options.heads or options.sampling:
        raise InputError("--queries, --eval-idx, --heads and --sampling are for checkpoints; an ONNX file has its own")
    progress(f"Reading {path}")
    network, files = read_network(path)
    sizes = dict(shapes)
    if options.size:
        image, layout = require_image(network.inputs, "--size")
        sizes[image] = layout.shape(network.inputs[image].at_batch(1)[0], options.size)
    fix_sizes(network, sizes)
    fix_baked_batch(network, shapes)
    network.conventions = find_conventions(network, options)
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
    )
