"""Choosing whether an engine runs its attention on the plugin or as the portable body."""

from typing import TYPE_CHECKING

from detrt.engine.manifest import ASKED_FOR, AttentionPath
from detrt.errors import MachineError
from detrt.options import BuildOptions
from detrt.progress import Progress
from detrt.system.plugin import require_plugin
from detrt.system.tensorrt_install import Runtime

if TYPE_CHECKING:
    from detrt.graph.network import Network


def choose_attention_path(
    network: "Network", runtime: Runtime, options: BuildOptions, progress: Progress
) -> AttentionPath:
    """Take the plugin wherever it can be built. Where it cannot, that is an error only if the options ask for it."""
    needs_plugin = options.attention == "plugin" or options.embed_plugin
    if not network.attention_count:
        return AttentionPath("portable", "no attention was swapped", None)
    if options.attention == "portable":
        return AttentionPath("portable", ASKED_FOR, None)
    if network.inlined_attention and not needs_plugin:
        return AttentionPath("portable", "the file was swapped with --attention portable", None)
    try:
        if runtime.is_rtx:
            raise MachineError("the plugin needs TensorRT and a GPU, and TensorRT-RTX takes no plugins")
        library = require_plugin(options.tensorrt_root, progress)
    except MachineError as error:
        if needs_plugin:
            raise
        return AttentionPath("portable", str(error), None)
    return AttentionPath("plugin", "it is built for this TensorRT and GPU", library, options.embed_plugin)
