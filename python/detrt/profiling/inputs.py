"""What an engine is timed on."""

from collections.abc import Mapping
from pathlib import Path

from detrt.conventions import Preprocessing
from detrt.options import CheckOptions
from detrt.parity.sampling import DEFAULT_COUNT, make_samples
from detrt.shapes import BatchRange
from detrt.tensors import Arrays, TensorSpec


def sweep(batch: BatchRange) -> list[int]:
    """The range's ends and optimum, and the powers of two between."""
    powers = (2**exponent for exponent in range(batch.max.bit_length()))
    return sorted({batch.min, batch.opt, batch.max, *(size for size in powers if size > batch.min)})


def sample_inputs(
    arrays: Arrays, inputs: Mapping[str, TensorSpec], preprocessing: Preprocessing, images: Path | None
) -> None:
    """Fill the arrays with pictures. Where the attention samples, and so its speed, depends on them."""
    batch = len(arrays[next(iter(inputs))])
    samples = make_samples(
        inputs, preprocessing, CheckOptions(images=images, samples=min(batch, DEFAULT_COUNT)), views=1
    )
    for name, values in samples.feeds(samples.batches(batch)[0]).items():
        arrays[name][...] = values
