"""`detrt swap`."""

import os
from dataclasses import dataclass
from pathlib import Path

from detrt.files import staged
from detrt.graph import onnx_file
from detrt.graph.precision import precision_of
from detrt.graph.swap import LeftAlone, for_attention, swap_attention
from detrt.options import Precision, SwapAttention, SwapOptions, validated
from detrt.progress import Progress, silent


@dataclass(frozen=True)
class SwapResult:
    output: Path
    attention_nodes: int
    left_alone: list[LeftAlone]
    precision: Precision
    attention: SwapAttention


def swap(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    options: SwapOptions | None = None,
    progress: Progress = silent,
) -> SwapResult:
    """Replace each deformable attention subgraph of an ONNX file with one node, which is checked against it."""
    options, model, output = validated(options or SwapOptions()), Path(model), Path(output)
    original = onnx_file.load(model)
    with staged([output], [model, *onnx_file.external_files(model)]) as folder:
        swapped = swap_attention(original, options.shapes, options.precision, progress)
        onnx_file.save(for_attention(swapped.model, options.attention), folder / output.name)
    return SwapResult(output, swapped.nodes, swapped.left_alone, precision_of(swapped.model), options.attention)
