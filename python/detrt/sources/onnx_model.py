"""Opening an ONNX file as a network whose sizes are fixed and whose conventions are known as far as they can be."""

from pathlib import Path

from detrt.detection.images import find_images
from detrt.errors import InputError
from detrt.graph.network import Network
from detrt.graph.passes.preparation import fix_baked_batch, fix_sizes
from detrt.options import ModelOptions
from detrt.shapes import Shapes
from detrt.sources.conventions import require_calibrated_scaling
from detrt.sources.evidence.find import find_conventions
from detrt.sources.evidence.picture_shape import PictureSizes, sizes_of
from detrt.sources.evidence.statements import read_statement
from detrt.tensors import TensorSpec, image_input, image_layout

_FOR_CHECKPOINTS = ("queries", "eval_idx", "heads", "encoder_heads", "encoder_levels", "sampling", "positions")


def prepare_network(
    network: Network,
    path: Path,
    options: ModelOptions,
    shapes: Shapes,
    images: Path | None = None,
    pictures: PictureSizes | None = None,
) -> None:
    """Fix the sizes of a network that was read from `path`, and find its conventions, by running it on the `images`.

    `pictures` are the sizes of what the model will see, if those are not the sizes of the `images`.
    """
    if given := [name for name in _FOR_CHECKPOINTS if getattr(options, name) is not None]:
        raise InputError(f"--{given[0].replace('_', '-')} is for checkpoints; an ONNX file has its own")
    stated = read_statement(network, path, pictures or _sizes_in(images))
    fix_sizes(network, _all_shapes(network.inputs, shapes, options.size, stated.size))
    fix_baked_batch(network, shapes)
    stored, network.conventions = network.conventions, find_conventions(network, stated.conventions, options, images)
    if stored:
        require_calibrated_scaling(path, network.report.quantization, stored, network.conventions)


def _sizes_in(images: Path | None) -> PictureSizes:
    """This is a generator so that the folder is listed only for a model that needs the sizes."""
    yield from sizes_of(find_images(images) if images else [])


def _all_shapes(
    inputs: dict[str, TensorSpec], shapes: Shapes, size: tuple[int, int] | None, usual: tuple[int, int] | None
) -> Shapes:
    """Give the image and its mask the chosen `size`, or the `usual` one where they have none."""
    # optimum leaves the number of channels free too.
    name = image_input(inputs) or next((name for name, spec in inputs.items() if len(spec.shape) == 4), None)
    layout = name and (image_layout(inputs[name].shape) or image_layout((1, inputs[name].shape[1] or 3, None, None)))
    if not (name and layout):
        if size:
            raise InputError("--size needs a whole detector, with an image input of one or three channels")
        return shapes
    shapes = dict(shapes)
    if size := size or (usual if name not in shapes and None in layout.size else None):
        shapes[name] = layout.shape(inputs[name].at_batch(1)[0], size)
    sized = image_layout(shapes.get(name, inputs[name].shape))
    for mask, spec in inputs.items():
        if sized and None not in sized.size and spec.shape[1:] == (None, None):
            shapes.setdefault(mask, (spec.at_batch(1)[0], *(side or 0 for side in sized.size)))
    return shapes
