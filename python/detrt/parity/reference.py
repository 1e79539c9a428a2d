"""Reference data: inputs, and what the original gave for them. It checks an engine on a machine without torch."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from detrt.conventions import PIXEL_SETTINGS, Conventions, InGraph, Origin, Signature, SizeOrder
from detrt.detection.counting import counted
from detrt.errors import InputError
from detrt.parity.outputs import batch_axes, split_batch
from detrt.parity.runner import Runner, quiet_polygraphy, run_batches
from detrt.parity.samples import Samples
from detrt.progress import Progress
from detrt.tensors import Arrays, TensorSpec, smallest_batch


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

    def read_as(self, model: Conventions) -> "Reference":
        """Return it with its outputs read by a model's conventions. Its inputs stay as they were prepared."""
        mine, same_outputs = self.conventions, not model.signature or model.signature.is_among(self.outputs[0])
        origins = model.origins | {name: mine.origins[name] for name in PIXEL_SETTINGS if name in mine.origins}
        signature = model.signature if same_outputs else mine.signature
        return replace(
            self, conventions=replace(model, preprocessing=mine.preprocessing, signature=signature, origins=origins)
        )

    def samples_for(
        self, inputs: Mapping[str, TensorSpec], in_graph: InGraph | None, order: SizeOrder | None = None
    ) -> Samples:
        """Return the samples as a graph with these inputs takes them. The `order` is that of its input of sizes."""
        preprocessing = self.conventions.preprocessing
        if self.conventions.in_graph is None and in_graph:
            return self.samples.for_in_graph(inputs, in_graph, preprocessing)
        if self.conventions.in_graph != in_graph:
            raise InputError(f"the original takes {self.conventions.frames}, and the other side does not")
        return self.samples.for_inputs(inputs, preprocessing, order)

    def require_conventions(self, candidate: Conventions, excused: tuple[Origin, ...] = ("unknown",)) -> None:
        """Both sides of a check get the same tensors, so it cannot see that they prepare or read them differently.

        A convention may differ if the candidate has it from one of the `excused` origins.
        """
        for name in (*PIXEL_SETTINGS, "scores"):
            ours, theirs = candidate.of_model().value_of(name), self.conventions.of_model().value_of(name)
            if ours != theirs and candidate.origins.get(name) not in excused:
                raise InputError(
                    f"the two sides differ in their {name}: {ours} here, and {theirs} for {self.original}. "
                    f"Give both the same {'--scaling' if name == 'scale' else '--' + name}, from the original model"
                )


def record_outputs(
    runner: Runner, samples: Samples, step: str, progress: Progress, signature: Signature | None = None
) -> list[Arrays]:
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
    parts = (split_batch(outputs, size, axes, signature) for outputs in results)
    return [image for batch in parts for image in batch][: len(samples)]
