"""`detrt compare`."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from detrt.conventions import Conventions
from detrt.engine.builder import build_engine
from detrt.engine.loading import Loadable
from detrt.engine.runner import engine_candidate
from detrt.errors import CrashError, DetrtError, InputError, MachineError, ParityError, out_of_memory_is_named
from detrt.graph.compile import ATTENTION_PASSES, Pass, optimization_passes, run_passes, write_network
from detrt.graph.network import Network
from detrt.graph.passes.lower import lower
from detrt.graph.passes.nvidia_plugin import use_nvidia_plugin
from detrt.graph.passes.quantize.quantization import Budget
from detrt.graph.report import Quantization
from detrt.input_shapes import batch_range
from detrt.options import CompareOptions, Numerics, float_precision, validated
from detrt.parity.budget import loss_budget
from detrt.parity.check import check
from detrt.parity.own_graph import own_graph_standard
from detrt.parity.results import Check
from detrt.parity.samples import Samples
from detrt.profiling.statistics import Timing, warnings_about
from detrt.progress import Progress, silent
from detrt.sources.names import Model
from detrt.sources.original import open_original
from detrt.system.machine import find_gpu, version_numbers
from detrt.system.plugin import require_plugin
from detrt.system.tensorrt_install import Runtime, choose_runtime

STOCK, NVIDIA, PORTABLE, PLUGIN = "stock export", "NVIDIA's plugin", "detrt portable", "detrt plugin"
INT8 = "detrt INT8"
_NVIDIA_V3_SINCE = (10, 11)


@dataclass(frozen=True)
class Contender:
    name: str
    cannot_run: str | None = None
    check: Check | None = None
    timing: Timing | None = None
    speed_up: float | None = None
    """This is the stock export's median GPU time over this one's."""
    crashed: bool = False
    """Whether it cannot run because TensorRT or CUDA failed, and not for lack of something."""


@dataclass(frozen=True)
class CompareResult:
    model: str
    runtime: str
    precision: Numerics
    batch: int
    contenders: list[Contender]
    warnings: list[str]
    quantization: Quantization | None = None
    """This describes the INT8 contender, if there is one."""

    def exit_status(self) -> int:
        """Return 0 if one of detrt's own paths ran, and none of them crashed or failed its check."""
        ours = [contender for contender in self.contenders if contender.name in (PORTABLE, PLUGIN, INT8)]
        if any(contender.check and not contender.check.passed for contender in ours):
            return ParityError.exit_status
        if any(contender.crashed for contender in ours):
            return CrashError.exit_status
        return 0 if any(contender.timing for contender in ours) else MachineError.exit_status


@out_of_memory_is_named
def compare(model: Model, options: CompareOptions | None = None, progress: Progress = silent) -> CompareResult:
    """Build an engine for each way to run the attention, check each, and time them in turns. No file is kept."""
    options = validated(options or CompareOptions())
    original = open_original(model, options.model, options.shapes, progress, options.check.images)
    inputs, batch = original.inputs, batch_range(original.inputs, {}, options.shapes, {})
    if find_gpu() is None or (runtime := choose_runtime()).gpu is None:
        raise MachineError(
            "comparing engines needs a GPU and a TensorRT that supports it: detrt doctor says what lacks"
        )
    split = None
    if options.precision == "int8":
        original, split = original.ready_to_calibrate(options.check, progress)
    original = original.with_measured_scaling(options.check.images, progress, is_needed=bool(options.check.annotations))
    stock = original.network()
    standard = original.standard(options.check, progress, split)
    budget = loss_budget(stock, standard, split, options.check) if split else None
    networks = contending_networks(stock, standard.reference.samples, runtime, options, progress, budget)
    from detrt.profiling.contest import time_in_turns

    failures: dict[str, DetrtError] = {}
    checks, engines, sessions, quantization = {}, {}, {}, None
    with TemporaryDirectory(prefix="detrt-") as folder, ExitStack() as opened:
        for number, (name, make_network) in enumerate(networks.items()):
            lowered, plan = Path(folder, "model.onnx"), Path(folder, f"{number}.engine")
            try:
                progress(f"Building: {name}")
                network = make_network()
                # The INT8 engine takes the attention's path that `build` would: the plugin, if that could be built.
                has_plugin = name == PLUGIN or (name == INT8 and PLUGIN in engines)
                written = network
                if name == INT8:
                    quantization, written = network.report.quantization, network.copy()
                    lower(written, progress, "plugin" if has_plugin else "portable")
                write_network(written, lowered)
                plugin = require_plugin(options.tensorrt_root, progress) if has_plugin else None
                build_engine(runtime, lowered, inputs, batch, plan, progress, plugin=plugin)
                progress(f"Checking: {name}")
                engine = Loadable(plan, runtime, plugin)
                has_fp16 = network.float_precision == "fp16"
                running = engine_candidate(engine, inputs, batch, network.accuracy, None, has_fp16=has_fp16)
                checks[name] = check(standard, running)
                if name == INT8 and checks[name].passed:
                    own = check(own_graph_standard(network, standard.reference, progress), running)
                    checks[name] = checks[name] if own.passed else own
                engines[name] = engine
            except DetrtError as error:
                failures[name] = error
        for name, engine in engines.items():  # Only now, so that they take no memory from a build.
            try:
                sessions[name] = opened.enter_context(closing(engine.open(batch.opt)))
            except MachineError as error:
                failures[name] = error
        if not sessions:
            kind = CrashError if any(isinstance(error, CrashError) for error in failures.values()) else MachineError
            raise kind("\n".join(["no path runs here", *(f"{name}: {why}" for name, why in failures.items())]))
        samples = standard.reference.samples.for_inputs(inputs)
        timings = time_in_turns(
            sessions, samples.feeds(samples.batches(batch.opt)[0]), batch.opt, options.timing, progress
        )
    warnings = list(warnings_about(timings))
    warnings += [
        f"{name} ran without a CUDA graph: {s.graph_refusal}" for name, s in sessions.items() if s.graph_refusal
    ]
    contenders = side_by_side(failures, checks, timings)
    precision: Numerics = "int8" if stock.precision == "int8" else float_precision(options.precision)
    return CompareResult(original.name, str(runtime), precision, batch.opt, contenders, warnings, quantization)


def contending_networks(
    stock: Network,
    samples: Samples,
    runtime: Runtime,
    options: CompareOptions,
    progress: Progress,
    budget: Budget | None = None,
) -> dict[str, Callable[[], Network]]:
    """Each function makes its network, or raises why it cannot. All get the same treatment for precision."""
    if stock.attention_count:
        raise InputError("the file is swapped already, so it has no stock attention to compare with: use the original")
    swapped = run_passes(stock.copy(), ATTENTION_PASSES, progress)

    def optimize(network: Network, slim: bool, budget: Budget | None = None) -> Network:
        conventions = network.conventions or Conventions()
        feeds = samples.range_feeds(network.inputs, conventions.preprocessing, conventions)
        return run_passes(network, optimization_passes(slim, options.precision, feeds, budget), progress)

    ours = cache(lambda: optimize(swapped.copy(), options.slim))

    def with_plugin(last_pass: Pass) -> Network:
        if runtime.module == "tensorrt_rtx":
            raise MachineError("TensorRT-RTX takes no plugins")
        if not swapped.attention_count:
            raise InputError("the model has no attention that can be swapped")
        return run_passes(ours().copy(), [last_pass], progress)

    version = "2" if version_numbers(runtime.version) >= _NVIDIA_V3_SINCE else "1"
    networks = {
        STOCK: lambda: optimize(stock.copy(), slim=False),
        NVIDIA: lambda: with_plugin(partial(use_nvidia_plugin, version=version)),
        PORTABLE: lambda: run_passes(ours().copy(), [partial(lower, form="portable")], progress),
        PLUGIN: lambda: with_plugin(partial(lower, form="plugin")),
    }
    return networks | ({INT8: lambda: optimize(swapped.copy(), options.slim, budget)} if budget else {})


def side_by_side(
    failures: Mapping[str, DetrtError], checks: Mapping[str, Check], timings: Mapping[str, Timing]
) -> list[Contender]:
    def speed_up(name: str) -> float | None:
        return timings[STOCK].gpu.median / timings[name].gpu.median if {STOCK, name} <= timings.keys() else None

    def contender(name: str) -> Contender:
        failure = failures.get(name)
        reason = None if failure is None else str(failure)
        return Contender(
            name, reason, checks.get(name), timings.get(name), speed_up(name), isinstance(failure, CrashError)
        )

    quantized = [INT8] if INT8 in failures or INT8 in checks else []
    return [contender(name) for name in (STOCK, NVIDIA, PORTABLE, PLUGIN, *quantized)]
