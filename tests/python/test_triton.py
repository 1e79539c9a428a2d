"""Triton's model folder: what is written, which edits are kept, and which engines are refused."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from google.protobuf import text_format

from conftest import ROOT
from detrt.engine import loading, manifest
from detrt.engine.manifest import AttentionPath
from detrt.shapes import BatchRange
from detrt.system.machine import Gpu
from detrt.system.tensorrt_install import Runtime
from detrt.tensors import TensorSpec

schema = pytest.importorskip("tritonclient.grpc.model_config_pb2", reason="needs tritonclient[grpc]")

ORIN = Runtime("tensorrt", "10.3.0", Gpu("Orin", 87))
PLUGIN = AttentionPath("plugin", "", None)
TINY = replace(manifest.load(ROOT / "tests/formats/2/tiny.engine"), runtime=ORIN, batch=BatchRange(1, 4, 4))
END_TO_END = {
    "end_to_end": True,
    "inputs": {"images": TensorSpec("uint8", (None, 3, 160, 160)), "orig_target_sizes": TensorSpec("int64", (None, 2))},
    "outputs": {
        "labels": TensorSpec("int64", (None, 50)),
        "boxes": TensorSpec("float32", (None, 50, 4)),
        "scores": TensorSpec("float32", (None, 50)),
    },
}


def described_as(name, **fields):
    """A stand-in for an engine, whose bytes differ whenever its manifest does. Nothing here loads one."""
    (engine := Path(name)).write_text(repr(fields))
    manifest.save(replace(TINY, engine_sha256=manifest.sha256(engine), **fields), engine)
    return engine


@pytest.fixture
def library(monkeypatch, tmp_path):
    (path := tmp_path / "libdetrt_plugin.so").write_text("a library")
    monkeypatch.setattr(loading, "require_plugin", lambda root, progress: path)
    return path


def read_config(folder):
    return text_format.Parse((folder / "config.pbtxt").read_text(encoding="utf-8-sig"), schema.ModelConfig())


def test_tritons_folder_fits_its_schema(command, library, tmp_path):
    odd = 'a "name" }\n'
    outputs = END_TO_END["outputs"] | {odd: END_TO_END["outputs"]["scores"]}
    engine = described_as("it's.engine", **END_TO_END | {"attention": PLUGIN, "outputs": outputs})
    for arguments in ([], ["--name", "../up"]):
        assert "--name" in command("triton", engine, "-o", "my models", *arguments).json["error"]

    result, folder = command("triton", engine, "-o", "my models", "--name", "shapes"), tmp_path / "my models/shapes"
    config = read_config(folder)
    assert (config.name, config.platform, config.max_batch_size) == ("shapes", "tensorrt_plan", 4)
    assert config.HasField("dynamic_batching")
    assert [(t.data_type, t.dims) for t in config.input] == [
        (schema.TYPE_UINT8, [3, 160, 160]),
        (schema.TYPE_INT64, [2]),
    ]
    assert [t.name for t in config.output] == ["labels", "boxes", "scores", odd]
    assert manifest.load(folder / "1/model.plan").engine_sha256 == manifest.sha256(engine)
    assert (folder / library.name).read_text() == "a library"
    plugins = f"--backend-config=tensorrt,plugins={folder / library.name}"
    assert shlex.split(result.json["command"]) == ["tritonserver", f"--model-repository={folder.parent}", plugins]

    from_two = described_as("b.engine", batch=BatchRange(2, 2, 4), **END_TO_END)
    assert command("triton", from_two, "-o", "models").status == 0
    config = read_config(Path("models/b"))
    assert (config.max_batch_size, config.HasField("dynamic_batching"), config.input[1].dims) == (0, False, [-1, 2])
