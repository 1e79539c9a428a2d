"""Reference data: inputs, and what the original gave for them. It checks an engine on a machine without torch."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np

from detrt.conventions import Conventions
from detrt.detection.counting import counted
from detrt.errors import InputError
from detrt.parity.outputs import batch_axes, split_batch
from detrt.parity.runner import Runner, quiet_polygraphy, run_batches
from detrt.parity.samples import Samples
from detrt.progress import Progress
from detrt.tensors import Arrays, smallest_batch


@dataclass(frozen=True)
class Reference:
    original: str
    """This says in words what gave the outputs."""
    is_true_original: bool
    """This is false for a file that detrt had already changed, whose own faults no check against it can see."""
    conventions: Conventions
    samples: Samples
    batch: int
    """The original ran this many images at a time."""
    outputs: list[Arrays]
    """These are each image's outputs, as a batch of one."""
    dithered: list[Arrays] | None
    """These are the same with dithered weights, to show how much rounding disturbs the model. Format 1 has none."""

    def require_conventions(self, candidate: Conventions) -> None:
        """Both sides of a check get the same tensors, so it cannot see that they prepare or read them differently."""
        for name in ("preprocessing", "scores"):
            if (ours := getattr(candidate, name)) != (theirs := getattr(self.conventions, name)):
                raise InputError(
                    f"the two sides describe their {name} differently: {ours} here, and {theirs} for {self.original}. "
                    "Make them agree with --mean, --std or --scores"
                )


def record_outputs(runner: Runner, samples: Samples, step: str, progress: Progress) -> list[Arrays]:
    """Run one image at a time where the model allows it, so that no result depends on another image."""
    size = smallest_batch(runner.inputs)
    batches = samples.batches(size)
    # Moving each image of a batch on by one place shows which axis of each output is the batch.
    probes = [np.roll(batches[0], 1).tolist()] if size > 1 else []
    feeds = map(samples.for_inputs(runner.inputs).feeds, batches + probes)
    with quiet_polygraphy(), closing(run_batches(runner, feeds)) as running:
        results = list(counted(running, len(batches + probes), step, progress))
    rolled = results.pop() if probes else None
    axes = batch_axes(results[0], size, rolled)
    parts = (split_batch(outputs, size, axes) for outputs in results)
    return [image for batch in parts for image in batch][: len(samples)]
