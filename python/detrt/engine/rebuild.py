"""The command that builds an engine again from the files that `build` kept beside it."""

import shlex
from dataclasses import astuple
from pathlib import Path

from detrt.engine.manifest import ASKED_FOR, Manifest, kept_files
from detrt.files import as_argument
from detrt.shapes import BatchRange, format_shape
from detrt.tensors import batch_input


def rebuild_command(engine: Path, manifest: Manifest, batch: BatchRange, output: Path | None = None) -> str:
    """The command needs no torch. It replaces the engine, unless another `output` is named."""
    graph, reference = map(as_argument, kept_files(engine))
    in_graph, output = manifest.description.in_graph, output or engine
    name = batch_input(manifest.inputs)
    batched = manifest.inputs[name]
    if in_graph and not in_graph.frames:
        words = ["detrt", "deepstream", graph, "--reference", reference, "-o", as_argument(output.parent)]
        words += ["--batch", str(batch.max)] if batched.free_batch else []
        return shlex.join([*words, *_numerics_options(manifest)])
    words = ["detrt", "build", graph, "--reference", reference, "-o", as_argument(output)]
    if batched.free_batch and batch.max > 1:
        for flag, size in zip(("--min-shapes", "--opt-shapes", "--max-shapes"), astuple(batch), strict=True):
            words += [flag, f"{name}:{format_shape(batched.at_batch(size))}"]
    words += _numerics_options(manifest)
    if frames := manifest.description.frames:
        words += ["--frames", format_shape(frames.size), *(["--bgr"] if frames.channels == "bgr" else [])]
    elif manifest.end_to_end:
        words.append("--end-to-end")
    return shlex.join(words + (["--embed-plugin"] if manifest.attention.embedded else []))


def _numerics_options(manifest: Manifest) -> list[str]:
    """Return the options that say how the engine computes, and how much accuracy that may cost."""
    words = ["--precision", manifest.float_precision] if manifest.float_precision != "fp16" else []
    words += ["--attention", "portable"] if manifest.attention.reason == ASKED_FOR else []
    limit = manifest.check.loss.limit_without_annotations if manifest.check.loss else None
    return words + ([] if limit is None else ["--max-loss", f"{limit:g}"])
