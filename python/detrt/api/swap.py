"""`detrt swap`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx

from detrt.api.describing import describe
from detrt.files import staged
from detrt.graph import onnx_file
from detrt.graph.inputs import model_inputs
from detrt.graph.precision import precision_of, with_precision
from detrt.graph.runtime import Arrays
from detrt.graph.swap import LeftAlone, for_attention, swap_attention
from detrt.options import CheckOptions, ModelOptions, Precision, SwapAttention, SwapOptions, validated
from detrt.parity.samples import make_samples
from detrt.progress import Progress, silent

_GENERATED_PICTURES = 2


@dataclass(frozen=True)
class SwapResult:
    output: Path
    attention_nodes: int
    left_alone: list[LeftAlone]
    rewrites: list[str]
    """What else was made slimmer."""
    precision: Precision
    overflowing: list[str]
    """Tensors that stay FP32 because they are too large for FP16."""
    attention: SwapAttention


def swap(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    options: SwapOptions | None = None,
    progress: Progress = silent,
) -> SwapResult:
    """Replace each deformable attention subgraph of an ONNX file with one node, which is checked against it."""
    options, model, output = validated(options or SwapOptions()), Path(model), Path(output)
    original, files = onnx_file.read(model)
    with staged([output], files) as folder:
        swapped = swap_attention(original, options.shapes, options.slim, progress)
        typed = with_precision(swapped.model, options.precision, _feeds(original, options), progress)
        onnx_file.save(for_attention(typed.model, options.attention), folder / output.name)
    precision = precision_of(typed.model)
    return SwapResult(
        output, swapped.nodes, swapped.left_alone, swapped.rewrites, precision, typed.overflowing, options.attention
    )


def _feeds(model: onnx.ModelProto, options: SwapOptions) -> Iterator[Arrays]:
    inputs, (description, _) = model_inputs(model), describe(model, ModelOptions())
    chosen = CheckOptions(images=options.images) if options.images else CheckOptions(samples=_GENERATED_PICTURES)
    yield from make_samples(inputs, description.preprocessing, chosen).smallest_feeds(inputs)
