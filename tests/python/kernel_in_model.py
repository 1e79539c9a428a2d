"""Running a swapped network with each attention node on the kernel library, and all else in ONNX Runtime."""

from contextlib import closing

import numpy as np

from detrt.graph.operators import Attention
from detrt.parity.graph_runner import graph_function


def problem_sizes(inputs):
    """Return the fields of the C struct detrt_problem that follow from a node's input arrays."""
    value, positions, weights, *reference = inputs
    sizes = dict(zip(("batch", "tokens", "value_stride"), value.shape, strict=True))
    sizes.update(dtype=value.dtype == np.float16, queries=positions.shape[1])
    if reference:
        sizes.update(offsets_stride=positions.shape[2], logits_stride=weights.shape[2])
        sizes["reference_levels"], sizes["reference_size"] = reference[0].shape[2:]
    return sizes


def _output_for(attention, inputs):
    """It is filled with a value that shows if the kernel leaves an element unwritten."""
    return np.full((*inputs[1].shape[:2], attention.heads * attention.channels), 99, inputs[0].dtype)


def run_on_cpu(library, attention, inputs):
    output = _output_for(attention, inputs)
    library.launch(attention, problem_sizes(inputs), [array.ctypes.data for array in (*inputs, output)])
    return output


def run_on_gpu(library, attention, inputs):
    from detrt.engine.cuda import Stream, on_gpu

    arrays = [*inputs, _output_for(attention, inputs)]
    with on_gpu(), closing(Stream()) as stream:
        addresses = [stream.device_memory(array.nbytes) for array in arrays]
        pinned = [stream.pinned_memory(array.nbytes).view(array.dtype).reshape(array.shape) for array in arrays]
        for address, staged, array in zip(addresses, pinned, arrays, strict=True):
            staged[...] = array
            stream.upload(address, staged)
        library.launch(attention, problem_sizes(inputs), addresses, stream.handle)
        stream.download(pinned[-1], addresses[-1])
        stream.synchronize()
        return pinned[-1].copy()


def with_kernel(network, run_kernel):
    """Return the network as a function in which `run_kernel(attention, inputs)` computes every attention node.

    The nodes are cut out: their inputs become outputs of the graph, and their results inputs. The graph then runs once
    for each node and once more, and each run knows the results of one more node. FP16 results are really rounded.
    """
    network, outputs = network.copy(), list(network.outputs)
    graph, shapes, layers = network.graph, network.shapes, []
    with network.edit() as editor:
        for node in network.attention_nodes:
            inputs, result = [editor.add("Identity", [tensor]) for tensor in node.inputs], node.outputs[0]
            result.shape = ["batch", *shapes.of(result)[1:]]
            layers.append((Attention.from_attributes(node.attrs), [tensor.name for tensor in inputs], result))
            editor.detach(result)
            graph.inputs.append(result)
            graph.outputs += inputs
    assert layers
    assert not network.attention_nodes
    run_rest = graph_function(network)

    def run(feeds):
        batch = len(next(iter(feeds.values())))
        feeds = feeds | {result.name: np.zeros((batch, *result.shape[1:]), result.dtype) for *_, result in layers}
        for attention, inputs, result in layers:
            values = run_rest(feeds)
            feeds[result.name] = run_kernel(attention, [values[name] for name in inputs])
        values = run_rest(feeds)
        return {name: values[name] for name in outputs}

    return run
