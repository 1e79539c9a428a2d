"""The kernels that TensorRT-RTX compiles for a network, read from its builder's log. This needs no GPU."""

import math
import re
from dataclasses import dataclass
from functools import cache

import tensorrt_rtx as trt

from detrt.errors import RunError
from detrt.graph.analysis.multiply_adds import node_multiply_adds
from detrt.graph.network import Network
from detrt.graph.nodes import CONVOLUTION_OPS, MATMUL_OPS
from detrt.graph.passes.lower import lower
from detrt.progress import silent

_LAYER = re.compile(r"Name: (?P<name>.*?), LayerType: (?P<kind>\w+), (?P<tensors>.*), TacticName: (?P<rest>.*)")
_NODE = re.compile(r"\[ONNX Layer: (.*?)\]")
_TENSOR = re.compile(r"Name: ([^{}]*?), Dimensions: \[([\d,]*)\], Strides: \[([\d,]*)\],[^{}]*? Datatype: (\w+)")
_ELEMENT_BYTES = {"Bool": 1, "Int8": 1, "UInt8": 1, "Half": 2, "Float": 4, "Int32": 4, "Int64": 8}
_STREAM_EVENTS = ("signal", "wait")


@dataclass
class Kernel:
    name: str
    kind: str
    moved_bytes: int
    """This is the size of its inputs, weights and outputs, each in full even if it gathers only a part."""
    nodes: list[str]
    """These are the names of the ONNX nodes of which it computes some part."""
    multiply_adds: int = 0


class _Log(trt.ILogger):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def log(self, _severity: object, message: str) -> None:
        self.lines += message.splitlines()


@cache
def _log() -> _Log:
    """TensorRT keeps the first logger that it is given for the life of the process."""
    return _Log()


def compiled_kernels(network: Network) -> list[Kernel]:
    """Build a network of a fixed batch for SM89 with the portable attention, and list the engine's kernels."""
    network = network.copy()
    lower(network, silent, "portable")
    nodes = {f"{node.op}_{number}": node for number, node in enumerate(network.graph.nodes)}
    for name, node in nodes.items():
        node.name = name
    shapes, kernels = network.shapes, []
    for layer in map(_LAYER.match, build_log(network)):
        if layer and layer["kind"] not in _STREAM_EVENTS:
            kernels.append(Kernel(layer["name"], layer["kind"], _bytes(layer), _NODE.findall(layer["rest"])))
    for name, node in nodes.items():
        # A kernel that only copies a matmul's operands names the matmul too. One that no kernel names was folded.
        if node.op in MATMUL_OPS | CONVOLUTION_OPS and (named := [k for k in kernels if name in k.nodes]):
            kernel = max(named, key=lambda kernel: (kernel.kind != "kgen", "mha" in kernel.name))
            kernel.multiply_adds += node_multiply_adds(node, shapes) * shapes.batch
    return kernels


def build_log(network: Network) -> list[str]:
    log = _log()
    log.lines.clear()
    builder = trt.Builder(log)
    definition, config = builder.create_network(), builder.create_builder_config()
    parser = trt.OnnxParser(definition, log)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    is_parsed = parser.parse(network.to_onnx().SerializeToString())
    if not is_parsed or builder.build_serialized_network(definition, config) is None:
        raise RunError("TensorRT-RTX cannot build the graph:\n" + "\n".join(log.lines[-5:]))
    return log.lines


def _bytes(layer: re.Match[str]) -> int:
    """Add up the different tensors that a line of the log lists."""
    listed = _TENSOR.findall(layer["tensors"])
    # An attention kernel's queries and values may be different parts of one tensor, which the log lists alike.
    return sum(
        math.prod(int(size) for size in dimensions.split(",") if size) * _ELEMENT_BYTES[dtype]
        for _, dimensions, _, dtype in (listed if "mha" in layer["name"] else set(listed))
    )
