"""Checking an engine that takes frames, when the saved reference data was recorded without frames of that size."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from detrt.conventions import Frames
from detrt.detection.resizing import fitted_size
from detrt.parity.pixel_values import unscaled
from detrt.parity.reference import Reference, record_outputs
from detrt.parity.runner import Runner
from detrt.parity.sampling import samples_from
from detrt.progress import Progress
from detrt.tensors import require_image, smallest_batch


def record_on_frames(
    saved: Reference, exact: Runner, dithered: Runner, frames: Frames, progress: Progress
) -> Reference:
    """Make frames of the saved pictures, and run a model on them. It must itself have passed against the saved data."""
    old, signature = saved.samples, saved.conventions.signature
    new = samples_from(_pictures(saved, exact), len(old), exact.inputs, saved.conventions.preprocessing, frames.size)
    samples = replace(new, origin=old.origin, views=old.views, files=old.files)
    return replace(
        saved,
        original=f"its graph in {exact.name}, which was checked against {saved.original}",
        samples=samples,
        batch=smallest_batch(exact.inputs),
        outputs=record_outputs(exact, samples, "Running the graph on frames", progress, signature),
        dithered=record_outputs(dithered, samples, "Measuring rounding noise", progress, signature),
    )


def _pictures(saved: Reference, model: Runner) -> Iterator[Image.Image]:
    """Yield each saved input as an RGB image again, without its padding."""
    preprocessing, (name, layout) = saved.conventions.preprocessing, require_image(model.inputs, "--frames")
    samples = saved.samples.for_inputs(model.inputs, preprocessing)
    for row, size in zip(samples.batched[name], samples.sizes, strict=True):
        pixels = unscaled(row[None], preprocessing)[0] if row.dtype.kind == "f" else row
        width, height = fitted_size(size, layout.fixed_size, preprocessing)
        planes = layout.planes(pixels.round().clip(0, 255).astype(np.uint8))[:, :height, :width]
        bands = [Image.fromarray(plane) for plane in planes[:: -1 if preprocessing.channels == "bgr" else 1]]
        yield Image.merge("RGB", (bands * 3)[:3])
