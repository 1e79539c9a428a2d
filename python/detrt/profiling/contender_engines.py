"""Building, checking and loading an engine for each contender. One that fails does not stop the others."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from detrt.engine.builder import build_engine
from detrt.engine.loading import Loadable
from detrt.engine.runner import engine_candidate
from detrt.errors import CrashError, DetrtError, MachineError
from detrt.graph.compile import write_network
from detrt.graph.report import Quantization
from detrt.parity.check import Standard, check
from detrt.parity.own_graph import own_graph_standard
from detrt.parity.results import Check
from detrt.profiling.contenders import Lowered, MakeNetwork
from detrt.progress import Progress
from detrt.shapes import BatchRange
from detrt.system.plugin import require_plugin
from detrt.system.tensorrt_install import Runtime
from detrt.tensors import TensorSpec

if TYPE_CHECKING:
    from detrt.engine.execution import EngineWork
    from detrt.engine.session import Session


class ContenderEngines:
    """`checks` and `failures` say by name what became of each contender."""

    def __init__(
        self,
        runtime: Runtime,
        inputs: Mapping[str, TensorSpec],
        batch: BatchRange,
        tensorrt_root: Path | None,
        progress: Progress,
    ) -> None:
        self._runtime, self._inputs, self._batch = runtime, inputs, batch
        self._tensorrt_root, self._progress = tensorrt_root, progress
        self._engines: dict[str, Loadable] = {}
        self.checks: dict[str, Check] = {}
        self.failures: dict[str, DetrtError] = {}
        self.quantization: Quantization | None = None

    def build(self, networks: Mapping[str, MakeNetwork], standard: Standard, folder: Path) -> None:
        """An engine that fails its check is kept, so that it is still timed."""
        for number, (name, make_network) in enumerate(networks.items()):
            try:
                self._progress(f"Building: {name}")
                lowered = make_network(self._engines.keys())
                if lowered.quantized:
                    self.quantization = lowered.quantized.report.quantization
                engine = self._build(lowered, folder / f"{number}.engine")
                self._progress(f"Checking: {name}")
                self.checks[name] = self._check(lowered, engine, standard)
                self._engines[name] = engine
            except DetrtError as error:
                self.failures[name] = error

    def open(self, resources: ExitStack) -> dict[str, "Session[EngineWork]"]:
        """Load the engines, which must wait until all are built so as to take no memory from a build."""
        sessions = {}
        for name, engine in self._engines.items():
            try:
                sessions[name] = resources.enter_context(closing(engine.open(self._batch.opt)))
            except MachineError as error:
                self.failures[name] = error
        if not sessions:
            has_crashed = any(isinstance(error, CrashError) for error in self.failures.values())
            reasons = (f"{name}: {error}" for name, error in self.failures.items())
            raise (CrashError if has_crashed else MachineError)("\n".join(["no path runs here", *reasons]))
        return sessions

    def _build(self, lowered: Lowered, path: Path) -> Loadable:
        write_network(lowered.network, model := path.with_name("model.onnx"))
        plugin = require_plugin(self._tensorrt_root, self._progress) if lowered.needs_plugin else None
        build_engine(self._runtime, model, self._inputs, self._batch, path, self._progress, plugin=plugin)
        return Loadable(path, self._runtime, plugin)

    def _check(self, lowered: Lowered, engine: Loadable, standard: Standard) -> Check:
        """Return the check against the original, unless that passes and an INT8 engine fails against its own graph."""
        network = lowered.network
        has_fp16 = network.float_precision == "fp16"
        running = engine_candidate(engine, self._inputs, self._batch, network.accuracy, None, has_fp16=has_fp16)
        result = check(standard, running)
        if lowered.quantized and result.passed:
            own = check(own_graph_standard(lowered.quantized, standard.reference, self._progress), running)
            return result if own.passed else own
        return result
