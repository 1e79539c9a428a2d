"""Making an engine from a finished network."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from detrt.engine.builder import build_engine
from detrt.engine.loading import Loadable
from detrt.engine.manifest import AttentionPath, Int8Speed
from detrt.graph.compile import write_network
from detrt.graph.network import Network
from detrt.graph.passes.lower import lower
from detrt.graph.passes.quantize.quantizers import remove_quantizers
from detrt.options import TimingOptions
from detrt.parity.samples import Samples
from detrt.progress import Progress
from detrt.shapes import BatchRange
from detrt.system.tensorrt_install import Runtime


@dataclass(frozen=True)
class Target:
    """What an engine is built with, and for."""

    runtime: Runtime
    attention: AttentionPath
    batch: BatchRange
    timing_cache: Path | None = None

    def build(self, network: Network, engine: Path, progress: Progress) -> Loadable:
        """This lowers the network, and writes it beside the engine."""
        progress(f"Building the engine with {self.runtime}")
        lower(network, progress, self.attention.path)
        write_network(network, lowered := engine.with_name(f"{engine.name}.onnx"))
        plugin, embedded = self.attention.plugin_library, self.attention.embedded
        build_engine(
            self.runtime,
            lowered,
            network.inputs,
            self.batch,
            engine,
            progress,
            plugin=plugin,
            embed_plugin=embedded,
            timing_folder=self.timing_cache,
        )
        # Running without the library shows that the engine holds it.
        return Loadable(engine, self.runtime, None if embedded else plugin, host_code=embedded)

    def time_against_fp16(
        self, network: Network, built: Loadable, samples: Samples, options: TimingOptions, progress: Progress
    ) -> Int8Speed:
        """The rival is the same graph without its Q/DQ nodes, so the kept files are enough to make it."""
        from detrt.profiling.contest import time_int8_against_fp16  # Late, since it needs CUDA's bindings.

        progress("Timing INT8 against FP16")
        rival, path = remove_quantizers(network.copy()), built.path.with_name(f"{built.path.name}.fp16")
        feeds = samples.feeds(samples.batches(self.batch.opt)[0])
        build_fp16 = partial(self.build, rival, path, progress)
        return time_int8_against_fp16(built, build_fp16, feeds, self.batch.opt, options, progress)
