"""Sampling what the layers read on the calibration images. The sample's size does not depend on their number."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from detrt.detection.counting import counted
from detrt.errors import InputError
from detrt.graph.analysis.cpu import Function, cpu_function
from detrt.graph.conversion import export_graph
from detrt.graph.network import Network
from detrt.graph.passes.quantize.layers import Layer, nodes_by_name
from detrt.progress import Progress
from detrt.tensors import Arrays

Values = NDArray[np.float32]

_MOST_VALUES = 2**27
"""The sample holds about this many numbers in all, which take 512 MB."""
_MOST_PLACES = 2**13


@dataclass
class Activations:
    """A sample of one tensor."""

    values: Values
    """These are all its channels at some places, `[places, channels]`."""
    peaks: Values
    """These are the largest magnitudes, `[runs, channels]`, which so small a sample would miss."""
    places: int
    """Each channel has this many elements in one run."""


@dataclass
class Calibration:
    tensors: dict[str, Activations]
    windows: dict[str, Values]
    """These are what each layer's kernel covers at some places, `[places, channels, kernel's elements]`."""


def _function_of(network: Network, tensors: Iterable[str]) -> Function:
    """Load as much of an FP32 network as it takes to compute these tensors."""
    graph = network.copy().graph
    known = graph.tensors()
    graph.outputs = [known[name] for name in tensors]
    for tensor in graph.outputs:
        tensor.shape = tensor.shape if tensor in graph.inputs else None
    return cpu_function(export_graph(graph.cleanup()), arena=False)


def calibrate(network: Network, layers: Sequence[Layer], feeds: Sequence[Arrays], progress: Progress) -> Calibration:
    nodes, rng = nodes_by_name(network.graph), np.random.default_rng(0)
    names = list(dict.fromkeys(site.tensor for layer in layers for site in layer.sites))
    convs = [nodes[layer.name] for layer in layers]
    channels = {name: network.shapes.measured[name][1] for name in names}
    widths = {conv.name: (channels[conv.inputs[0].name], conv.inputs[1].values[0, 0].size) for conv in convs}
    per_place = sum(channels.values()) + sum(map(math.prod, widths.values()))
    count = math.ceil(min(_MOST_PLACES, _MOST_VALUES / per_place) / len(feeds))

    def empty(*shape: int) -> Values:
        return np.empty(shape, np.float32)

    tensors = {n: Activations(empty(count * len(feeds), c), empty(len(feeds), c), 0) for n, c in channels.items()}
    windows = {name: empty(count * len(feeds), *width) for name, width in widths.items()}
    run = _function_of(network, names)
    for number, feed in enumerate(counted(feeds, len(feeds), "Calibrating", progress)):
        results, rows = run(feed) | feed, slice(number * count, (number + 1) * count)
        for name, sample in tensors.items():
            array = results[name]
            sample.peaks[number] = np.maximum(array.max((0, 2, 3)), -array.min((0, 2, 3)))
            if not np.isfinite(sample.peaks[number]).all():
                raise InputError(f"the tensor {name} is NaN or infinite on a calibration image, so it has no range")
            sample.values[rows] = _sample_windows(array, (1, 1), (1, 1), count, rng)[..., 0]
            sample.places = array[:, 0].size
        for conv in convs:
            kernel, dilations = conv.inputs[1].shape[2:], conv.attrs.get("dilations", (1, 1))
            windows[conv.name][rows] = _sample_windows(results[conv.inputs[0].name], kernel, dilations, count, rng)
        del results, array  # Otherwise two images' tensors would be held at once.
    return Calibration(tensors, windows)


def _sample_windows(
    array: Values, kernel: Sequence[int], dilations: Sequence[int], count: int, rng: np.random.Generator
) -> Values:
    """Take windows around random pixels of `[batch, channels, height, width]`. They hold zeros beyond the edges."""
    images, positions, is_inside = rng.integers(len(array), size=(count, 1, 1)), [], np.ones((), bool)
    for axis, (side, size, step) in enumerate(zip(array.shape[2:], kernel, dilations, strict=True)):
        offsets = np.expand_dims((np.arange(size) - (size - 1) // 2) * step, 1 - axis)
        wanted = rng.integers(side, size=(count, 1, 1)) + offsets
        positions.append(wanted.clip(0, side - 1))
        is_inside = is_inside & (positions[-1] == wanted)
    windows = array[images, :, positions[0], positions[1]] * is_inside[..., None]
    return windows.reshape(count, -1, array.shape[1]).transpose(0, 2, 1)
