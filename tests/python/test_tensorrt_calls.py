"""detrt's calls of TensorRT that need no GPU, against the real TensorRT-RTX, each in a child process."""

from functools import partial
from importlib.util import find_spec

import onnx
import pytest
from onnx import helper

from detrt import CrashError, InputError
from detrt.engine import builder, tensorrt_errors
from detrt.progress import silent
from detrt.shapes import BatchRange
from detrt.system.child_process import in_child
from detrt.system.tensorrt_install import Runtime
from detrt.tensors import TensorSpec

pytestmark = pytest.mark.skipif(find_spec("tensorrt_rtx") is None, reason="needs tensorrt-rtx")
SHAPE = (1, 3, 3)


def save_chain(path, *operators):
    """Save a model that applies the operators one after another. Only its first node has a name."""
    nodes = [helper.make_node(op, [f"t{n}"], [f"t{n + 1}"], None if n else "first") for n, op in enumerate(operators)]
    first, last = (helper.make_tensor_value_info(f"t{n}", onnx.TensorProto.FLOAT, SHAPE) for n in (0, len(nodes)))
    graph = helper.make_graph(nodes, "chain", [first], [last])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def test_a_parser_error_names_each_operator_once(tmp_path):
    model, runtime = save_chain(tmp_path / "a.onnx", "Det", "Newer", "Newer"), Runtime("tensorrt_rtx", "1", None)
    inputs = {"t0": TensorSpec("float32", SHAPE)}
    with pytest.raises(InputError) as failure:
        builder.build_engine(runtime, model, inputs, BatchRange(1, 1, 1), tmp_path / "a.engine", silent)
    assert str(failure.value).splitlines()[0].partition("cannot parse the graph ")[2] == (
        "(Det node 'first': this version of TensorRT does not support the operator; "
        "Newer node number 1: this version of TensorRT has neither such an operator nor a plugin of that name)"
    )


def build_and_read_flag(model, progress):
    import tensorrt_rtx

    build, configs = builder.backend.engine_bytes_from_network, []

    def note_config(network, config, **options):
        configs.append(config)
        return build(network, config, **options)

    builder.backend.engine_bytes_from_network = note_config
    assert builder._build("tensorrt_rtx", None, False, model, {"t0": [SHAPE] * 3}, b"a damaged cache", progress)[0]
    return configs[0].get_flag(tensorrt_rtx.BuilderFlag.REQUIRE_USER_ALLOCATION)


def test_an_engine_for_tensorrt_rtx_is_built_so_that_it_can_be_captured(tmp_path):
    job = partial(build_and_read_flag, save_chain(tmp_path / "a.onnx", "Relu"))
    assert in_child("Building", job, {"POLYGRAPHY_USE_TENSORRT_RTX": "1"}) is True


def fail_after_an_earlier_error(_progress):
    import tensorrt_rtx

    logger = tensorrt_errors.logger(tensorrt_rtx)
    runtime = tensorrt_errors.checked("start", tensorrt_rtx.Runtime, logger)
    tensorrt_errors.checked("go on", lambda: logger.log(logger.ERROR, "an earlier error") or True)
    try:
        tensorrt_errors.checked("load it", runtime.deserialize_cuda_engine, b"no engine" * 100)
    except CrashError as error:
        return str(error)


def test_a_failure_has_its_own_reason_and_no_earlier_one():
    message = in_child("Loading", fail_after_an_earlier_error, {})
    assert message.startswith("TensorRT could not load it\n")
    assert ("Serialization" in message, "earlier" in message) == (True, False)
