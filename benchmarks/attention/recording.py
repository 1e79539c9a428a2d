"""Where a trained decoder samples on real images, kept in a file so that the benchmark can sample there too."""

from pathlib import Path
from typing import NamedTuple

import click
import torch
from torch import Tensor

from benchmarks.attention.shapes import Shape
from detrt.errors import DetrtError, InputError, first_line


class Recording(NamedTuple):
    """The queries of all layers follow one another on the second axis."""

    boxes: Tensor
    """These are the reference boxes, `[images, Q, 4]`."""
    steps: Tensor
    """These are the points' distances from their box's centre, in shares of its size: `[images, Q, H, P, 2]`."""

    def fitted_to(self, shape: Shape, batch: int) -> "Recording":
        """Cut or repeat the images, queries, heads and points to the numbers that a problem has."""
        steps = _repeat_to(self.steps, (batch, shape.queries, shape.heads, sum(shape.points)))
        return Recording(_repeat_to(self.boxes, (batch, shape.queries)), steps)


def _repeat_to(tensor: Tensor, sizes: tuple[int, ...]) -> Tensor:
    for axis, size in enumerate(sizes):
        tensor = tensor.index_select(axis, torch.arange(size, device=tensor.device) % tensor.shape[axis])
    return tensor


def load(path: Path, device: torch.device) -> Recording:
    try:
        return Recording(**torch.load(path, device, weights_only=True))
    except Exception as error:  # What torch raises depends on the kind of file.
        raise InputError(f"{path} is not a recording of locations: {first_line(error)}") from error


def record(model: Path, images: Path) -> Recording:
    # The benchmark itself runs on machines that lack the ONNX libraries, so they are imported only here.
    import detrt
    from detrt.graph.compile import ATTENTION_PASSES, run_passes
    from detrt.graph.operators import FUSED, Attention
    from detrt.parity.graph_runner import graph_function
    from detrt.parity.sampling import make_samples
    from detrt.progress import silent
    from detrt.sources.original import open_original

    original = open_original(model, detrt.ModelOptions(), {}, silent)
    network = run_passes(original.network(), ATTENTION_PASSES)
    with network.edit() as editor:
        layers = [
            (Attention.from_attributes(node.attrs), [editor.add("Identity", [node.inputs[i]]) for i in (1, 3)])
            for node in network.attention_nodes
            if node.op == FUSED and network.shapes.of(node.inputs[3])[-1] == 4
        ]
        network.graph.outputs += [tensor for _, tensors in layers for tensor in tensors]
    if not layers:
        raise InputError(f"{model} has no deformable attention that samples in boxes")

    samples = make_samples(original.inputs, original.conventions.preprocessing, detrt.CheckOptions(images=images), 1)
    runs = list(map(graph_function(network), samples.smallest_feeds(original.inputs)))
    boxes, steps = [], []
    for attention, tensors in layers:
        offsets, reference = (torch.cat([torch.tensor(run[tensor.name]) for run in runs]) for tensor in tensors)
        offsets = offsets.narrow(2, attention.offsets_column, 2 * attention.heads * len(attention.point_levels))
        steps.append(offsets.unflatten(2, (attention.heads, -1, 2)) * torch.tensor(attention.point_scales))
        boxes.append(reference[:, :, 0])
    return Recording(torch.cat(boxes, 1), torch.cat(steps, 1).half())


@click.command()
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("images", type=click.Path(exists=True, path_type=Path))
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True)
def main(model: Path, images: Path, output: Path) -> None:
    """Record where MODEL samples on up to 32 of the IMAGES, for the benchmark's --locations."""
    try:
        torch.save(record(model, images)._asdict(), output)
    except DetrtError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
