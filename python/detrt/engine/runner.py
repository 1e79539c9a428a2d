"""An engine as a Polygraphy runner. It runs in a child process, since an engine that is new may crash."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

from detrt.conventions import Conventions
from detrt.engine.loading import Loadable
from detrt.options import Numerics
from detrt.parity.candidate import Candidate
from detrt.parity.runner import Runner
from detrt.progress import Progress
from detrt.shapes import BatchRange
from detrt.system.child_process import function_in_child
from detrt.tensors import Arrays, TensorSpec, batch_input


class EngineRunner(Runner):
    def __init__(self, engine: Loadable, inputs: Mapping[str, TensorSpec], max_batch: int) -> None:
        super().__init__(str(engine.runtime), inputs)
        self._engine, self._max_batch = engine, max_batch

    def load(self, resources: ExitStack) -> Callable[[Arrays], Arrays]:
        load = partial(_load_in_child, self._engine, self._max_batch)
        return resources.enter_context(function_in_child(f"Running the engine with {self.name}", load, {}))


def _load_in_child(engine: Loadable, max_batch: int, _progress: Progress) -> Callable[[Arrays], Arrays]:
    """Return a function that runs each batch as a detector would, so that a check covers the CUDA graphs too."""
    session = engine.open(max_batch)
    pinned, specs, warm_batches = session.allocate(max_batch), session.work.inputs, set()

    def run(feeds: Arrays) -> Arrays:
        batch = len(feeds[batch_input(specs)])
        inputs = {name: array[: len(feeds[name])] for name, array in pinned.items()}
        if batch not in warm_batches:
            # A batch size's first inference is never a graph, and a detector's later ones always are.
            # This one runs on other values, so that a graph which does nothing cannot pass.
            for array in inputs.values():
                array.fill(1)
            session.run(inputs)
            warm_batches.add(batch)
        for name, array in inputs.items():
            array[...] = feeds[name]
        return session.run(inputs)

    return run


def engine_candidate(
    engine: Loadable,
    inputs: Mapping[str, TensorSpec],
    batch: BatchRange,
    precision: Numerics,
    stored: Conventions | None,
    *,
    has_fp16: bool,
) -> Candidate:
    remedies = ["--precision fp32"] if has_fp16 else []
    remedies += ["--attention portable"] if engine.plugin or engine.host_code else []
    runner, signature = EngineRunner(engine, inputs, batch.max), stored.signature if stored else None
    return Candidate(runner, batch, precision, signature, tuple(remedies), stored=stored)
