"""Reading and writing ONNX files, within the stated limits."""

from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from detrt.errors import InputError, first_line
from detrt.files import GIB, check_file, check_size
from detrt.graph import file_version
from detrt.graph.operators import DOMAIN
from detrt.graph.validity import check_graph

MAX_MODEL_BYTES = 2 * GIB - 1
"""This is protobuf's limit. It counts the external weights too."""
MAX_NODES = 200_000


def read(path: Path) -> tuple[onnx.ModelProto, list[Path]]:
    """Return the model, and the files that hold it and its external weights."""
    size = check_file(path, MAX_MODEL_BYTES)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except DecodeError as error:
        raise InputError(f"{path} is not an ONNX file, or is cut short") from error
    versions = {entry.domain or "ai.onnx": entry.version for entry in model.opset_import}
    if not (model.graph.node and model.graph.input and "ai.onnx" in versions):
        raise InputError(f"{path} holds no ONNX graph: it is empty, cut short or of another format")
    if versions.get(DOMAIN, 0) > file_version.NEWEST:
        raise InputError(f"{path} was swapped by a newer detrt: upgrade to read it")
    if len(model.graph.node) + sum(len(function.node) for function in model.functions) > MAX_NODES:
        raise InputError(f"{path} has more than {MAX_NODES:,} nodes")
    external = [entry.value for t in model.graph.initializer for entry in t.external_data if entry.key == "location"]
    try:
        files = [path.parent / name for name in dict.fromkeys(external)]
        check_size(path, size + sum(file.stat().st_size for file in files), MAX_MODEL_BYTES)
        onnx.load_external_data_for_model(model, str(path.parent))  # This refuses a path that leaves the folder.
    except (OSError, onnx.checker.ValidationError, TypeError, ValueError) as error:
        raise InputError(f"{path}: its external weights cannot be read ({first_line(error)})") from error
    try:
        check_graph(model)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return model, [path, *files]


def save(model: onnx.ModelProto, path: Path) -> None:
    onnx.save(model, path, format="protobuf")
