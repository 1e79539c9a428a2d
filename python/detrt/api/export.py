"""`detrt export`."""

import os
from dataclasses import dataclass
from pathlib import Path

from detrt.errors import out_of_memory_is_named
from detrt.files import staged
from detrt.graph.compile import write_network
from detrt.options import ExportOptions, Part, validated
from detrt.progress import Progress, silent
from detrt.sources.checkpoints import load_checkpoint
from detrt.sources.names import Model
from detrt.tensors import TensorSpec


@dataclass(frozen=True)
class ExportResult:
    output: Path
    part: Part
    inputs: dict[str, TensorSpec]
    outputs: list[str]
    assumed: list[str]
    """The checkpoint does not store these settings."""


@out_of_memory_is_named
def export(
    model: Model, output: str | os.PathLike[str], options: ExportOptions | None = None, progress: Progress = silent
) -> ExportResult:
    """Write a checkpoint's detector, head or decoder as ONNX, with a free batch."""
    options, output = validated(options, ExportOptions), Path(output)
    checkpoint = load_checkpoint(model, options.model, progress)
    from detrt.model.export import export_network

    with staged([output], checkpoint.files) as folder:
        progress("Exporting to ONNX")
        network = export_network(checkpoint, options.part, options.denoising)
        write_network(network, folder / output.name)
    return ExportResult(output, options.part, network.inputs, list(network.outputs), checkpoint.assumed)
