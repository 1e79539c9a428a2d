"""The networks that `compare` builds engines from: one for each way to run the attention, and one in INT8."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial

from detrt.conventions import Conventions
from detrt.errors import InputError, MachineError
from detrt.graph.compile import ATTENTION_PASSES, Pass, optimization_passes, run_passes
from detrt.graph.network import Network
from detrt.graph.passes.lower import lower
from detrt.graph.passes.nvidia_plugin import use_nvidia_plugin
from detrt.graph.passes.quantize.quantization import Budget
from detrt.options import CompareOptions
from detrt.parity.samples import Samples
from detrt.profiling.comparison import INT8, NVIDIA, PLUGIN, PORTABLE, STOCK
from detrt.progress import Progress
from detrt.system.machine import version_numbers
from detrt.system.tensorrt_install import Runtime

_NVIDIA_V3_SINCE = (10, 11)


@dataclass(frozen=True)
class Lowered:
    """A contender's network, ready for TensorRT."""

    network: Network
    needs_plugin: bool = False
    """Whether detrt's plugin library must be loaded."""
    quantized: Network | None = None
    """This is the INT8 network before it was lowered, which its engine must agree with too."""


MakeNetwork = Callable[[Collection[str]], Lowered]
"""It is given the names of the contenders that have been built so far. It raises why it cannot make its network."""


def contending_networks(
    stock: Network,
    samples: Samples,
    runtime: Runtime,
    options: CompareOptions,
    progress: Progress,
    budget: Budget | None = None,
) -> dict[str, MakeNetwork]:
    """List them in the order in which to build them. All get the same treatment for precision."""
    if stock.attention_count:
        raise InputError("the file is swapped already, so it has no stock attention to compare with: use the original")
    swapped = run_passes(stock.copy(), ATTENTION_PASSES, progress)

    def optimize(network: Network, slim: bool, budget: Budget | None = None) -> Network:
        conventions = network.conventions or Conventions()
        feeds = samples.range_feeds(network.inputs, conventions.preprocessing, conventions)
        return run_passes(network, optimization_passes(slim, options.precision, feeds, budget), progress)

    ours = cache(lambda: optimize(swapped.copy(), options.slim))

    def with_plugin(last_pass: Pass) -> Network:
        if runtime.is_rtx:
            raise MachineError("TensorRT-RTX takes no plugins")
        if not swapped.attention_count:
            raise InputError("the model has no attention that can be swapped")
        return run_passes(ours().copy(), [last_pass], progress)

    def in_int8(built: Collection[str]) -> Lowered:
        """The attention takes the path that `build` would give it: the plugin, if that could be built."""
        quantized, needs_plugin = optimize(swapped.copy(), options.slim, budget), PLUGIN in built
        lower(network := quantized.copy(), progress, "plugin" if needs_plugin else "portable")
        return Lowered(network, needs_plugin, quantized)

    version = "2" if version_numbers(runtime.version) >= _NVIDIA_V3_SINCE else "1"
    networks: dict[str, MakeNetwork] = {
        STOCK: lambda _: Lowered(optimize(stock.copy(), slim=False)),
        NVIDIA: lambda _: Lowered(with_plugin(partial(use_nvidia_plugin, version=version))),
        PORTABLE: lambda _: Lowered(run_passes(ours().copy(), [partial(lower, form="portable")], progress)),
        PLUGIN: lambda _: Lowered(with_plugin(partial(lower, form="plugin")), needs_plugin=True),
    }
    return networks | ({INT8: in_int8} if budget else {})
