"""Triton's model folder: what is written, which edits are kept, and which engines are refused."""

import errno
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from google.protobuf import text_format

from conftest import ROOT
from detrt.conventions import SCALINGS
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

FOLDER = Path("models/detector")
CONFIG = FOLDER / "config.pbtxt"
EDITED = """\
# Tuned for the loading dock.
backend: "tensorrt"
instance_group [ { count: 3 kind: KIND_GPU } ]  # count: 1 was too slow
max_batch_size: 4
parameters { key: "note" value { string_value: "count: 9 } # no comment" } }
input [
  {
    name: "images"  # RGB
    data_type: TYPE_FP32
    dims: [ 3, 8, 8 ]
  }
]
output [
  { name: "logits" data_type: TYPE_FP32 dims: [ 3, 4 ] label_filename: "labels.txt" },
  { name: "pred_boxes" data_type: TYPE_FP32 dims: [ 3, 4 ] }
]
dynamic_batching {
    preferred_batch_size: [ 2 ]
    max_queue_delay_microseconds: 5000  # 5 ms
}
version_policy: { all { } }
"""
WARM_UP = """model_warmup { batch_size: 2 inputs { key: "images" value { data_type: TYPE_FP32 dims: [3, 8, 8] } } }\n"""


def images(*shape, dtype="float32"):
    return {"inputs": {"images": TensorSpec(dtype, shape)}}


def conventions(origin="option", **values):
    return {"description": TINY.description.with_values(origin, **values)}


def fixed_batch(size):
    def fixed(tensors):
        return {name: replace(spec, shape=spec.at_batch(size)) for name, spec in tensors.items()}

    return {"inputs": fixed(TINY.inputs), "outputs": fixed(TINY.outputs), "batch": BatchRange(size, size, size)}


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


@pytest.fixture
def add(command):
    """Adds an engine with these fields in its manifest as a version of the model."""

    def run(version, *arguments, **fields):
        engine = described_as("detector.engine", **fields)
        return command("triton", engine, "-o", "models", "--version", version, *arguments)

    return run


@pytest.fixture
def first(add):
    """Makes version 1, and then saves a text as its configuration."""

    def make(text=EDITED, **fields):
        assert add(1, **fields).json["config"] == "new"
        CONFIG.write_bytes(text.encode(errors="surrogateescape"))

    return make


def contents():
    return {path: path.is_file() and path.read_bytes() for path in FOLDER.rglob("*")}


def test_one_of_several_versions_is_replaced_only_by_its_number(add, command):
    assert (add(1).status, add(2).status) == (0, 0)
    before, other = contents(), described_as("detector.engine", attention_nodes=7)
    result = command("triton", other, "-o", "models")
    assert (result.status, "--version 3" in result.json["error"], contents()) == (2, True, before)
    assert command("triton", other, "-o", "models", "--version", 1).status == 0


@pytest.fixture
def refusal(add):
    """Adds an engine that must be refused with nothing changed, and gives the error."""

    def run(*arguments, **fields):
        before, result = contents(), add(*arguments, **fields)
        assert (result.status, contents()) == (2, before)
        return result.json["error"]

    return run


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


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (EDITED, None),
        (EDITED.replace("\n", "\r\n"), None),
        ("# caf\udce9, in Latin-1\n" + EDITED, None),
        ("", None),
        (EDITED.replace("max_batch_size: 4\n", ""), None),
        (EDITED.replace("3, 8, 8", "3, -1, -1") + WARM_UP, None),
        (EDITED.replace("[ 3, 8, 8 ]", "[ 192 ] reshape < shape: [3, 8, 8] >;"), None),
        (EDITED.replace("size: 4", "size: 2"), "the engine takes batches of up to 4, and max_batch_size is 2"),
        ("\ufeff" + EDITED, "byte order mark"),
        (EDITED.replace("# RGB", "novel: X") + "later [ { a [ { b: 1 } ] } ]", "kept unchecked: novel, later"),
    ],
    ids=["edited", "CRLF", "Latin-1", "empty", "no limit", "open", "reshape", "lower limit", "BOM", "newer fields"],
)
def test_a_configuration_that_fits_is_not_written(first, add, text, warning):
    first(text)
    inode, result = CONFIG.stat().st_ino, add(2)
    assert (CONFIG.read_bytes(), CONFIG.stat().st_ino) == (text.encode(errors="surrogateescape"), inode)
    assert (result.json["config"], manifest.load(FOLDER / "2/model.plan").batch.max) == ("kept", 4)
    assert [warning in line for line in result.json["warnings"]] == [True] * bool(warning)
    assert all(f"Warning: {line}" in result.text for line in result.json["warnings"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (EDITED, EDITED.replace("count: 3", "count: 1").replace("5000", "0")),
        (
            "\ufeffdynamic_batching {\r\n\tnovel: 1 # why\r\n}\r\ninstance_group <kind:KIND_GPU>",
            "\ufeffdynamic_batching {\r\n\tnovel: 1 # why\r\n}\r\ninstance_group <kind:KIND_GPU count: 1 >",
        ),
        ("# bare", "# bare\ninstance_group {\n  count: 1\n  kind: KIND_GPU\n}\ndynamic_batching {\n}\n"),
        (
            "instance_group [{gpus: 0, count: 2}, {gpus: 1, count: 0x4}] dynamic_batching {}",
            "instance_group [{gpus: 0, count: 1}, {gpus: 1, count: 1}] dynamic_batching {}",
        ),
    ],
    ids=["values", "a missing value", "missing blocks", "a group for each GPU"],
)
def test_an_option_changes_only_its_own_value(first, add, text, expected):
    first(text)
    assert add(2, "--instances", 1, "--queue-delay", 0).json["config"] == "changed"
    assert CONFIG.read_bytes() == expected.encode()


def test_a_new_line_follows_the_files_indent_and_line_ends_and_a_link_stays_one(first, add):
    first("dynamic_batching {\r\n\tnovel: 1 # why\r\n}\r\n")
    (target := CONFIG.rename("shared.pbtxt").resolve()).chmod(0o640)
    CONFIG.symlink_to(target)
    assert add(2, "--queue-delay", 7).status == 0
    expected = b"dynamic_batching {\r\n\tnovel: 1 # why\r\n\tmax_queue_delay_microseconds: 7\r\n}\r\n"
    assert (target.read_bytes(), target.stat().st_mode & 0o777, CONFIG.is_symlink()) == (expected, 0o640, True)


@pytest.mark.parametrize(
    ("text", "option", "reason"),
    [
        ("instance_group [{count: 1}, {gpus: 0}]", "--instances", "2 instance groups that share a GPU"),
        ("sequence_batching {}", "--queue-delay", "config.pbtxt has sequence_batching"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(first, refusal, text, option, reason):
    first(text)
    assert reason in refusal(2, option, 2)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (END_TO_END, "outputs are labels, boxes, scores, and config.pbtxt lists logits, pred_boxes"),
        (images(None, 3, 8, 8, dtype="uint8"), "images is TYPE_UINT8 in the engine and TYPE_FP32 in config.pbtxt"),
        (images(None, 8, 8, 3), "images has dims [8, 8, 3] in the engine and [3, 8, 8] in config.pbtxt"),
        ({"batch": BatchRange(1, 2, 3)}, "takes a batch of 1 to 3, and config.pbtxt allows 1 to 4"),
        ({"batch": BatchRange(2, 4, 8)}, "takes a batch of 2 to 8, and config.pbtxt allows 1 to 4"),
        ({"outputs": fixed_batch(1)["outputs"]}, "the engine's logits has no batch dimension"),
        ({"runtime": replace(ORIN, version="10.7.0")}, "10.7.0 on Orin and version 1 with TensorRT 10.3.0 on Orin"),
        ({"runtime": replace(ORIN, gpu=Gpu("H100", 90))}, "on H100 and version 1 with TensorRT 10.3.0 on Orin"),
        (conventions(**SCALINGS["imagenet"]), "mean (0.485, 0.456, 0.406) for the engine and (0.0, 0.0, 0.0) for"),
        (conventions(channels="bgr"), "channels bgr for the engine and rgb for version 1"),
        (conventions(resize="pad"), "resize pad for the engine and stretch for version 1"),
        (conventions(scores="softmax"), "scores softmax for the engine and sigmoid for version 1"),
        (conventions(signature=replace(TINY.description.signature, box_format="xyxy")), "box format xyxy for"),
        (conventions(class_names=tuple("acbd")), "class 1 is 'c' in the engine and 'b' in version 1"),
    ],
)
def test_an_engine_that_does_not_fit_is_refused(first, refusal, fields, reason):
    first()
    assert reason in refusal(2, "--instances", 2, **fields)


@pytest.mark.parametrize(
    ("text", "fields", "reason"),
    [
        ('name: "other"', {}, "names the model 'other'"),
        ('backend: "onnxruntime"', {}, "is for onnxruntime, not for TensorRT"),
        ('instance_group { profile: "1" }', {}, "selects the optimization profile 1"),
        ('output { name: "logits" }', {}, "outputs are logits, pred_boxes, and config.pbtxt lists logits"),
        ('input { name: "images" dims: [8, 3, 8, 8] }', {}, "a batch of 1 to 4, and the input images has dims [8, 3,"),
        ("optimization { cuda { graphs: true graph_spec { batch_size: 8 } } }", {}, "has a batch of 8"),
        ("", images(None, 3, 9, 9), "images is float32 ?x3x9x9 in the engine and float32 ?x3x8x8 in version 1"),
        ("", END_TO_END, "inputs are images, orig_target_sizes, and version 1 has images"),
        ("", {"batch": BatchRange(1, 2, 2)}, "takes batches of 1 to 2, and version 1 takes 1 to 4"),
        ('default_model_filename: "../up.plan"', {}, "needs a plain file name"),
        ("input {\n  dims: [3", {}, "does not parse (line 2: expected a comma or ], not the end of the file)"),
        ("novel {\n}\ninput { data_type: TYPE_NEW }", {}, "does not parse (3:"),
        ("a {" * 2000, {}, "expected fewer nested blocks"),
        ("\udcff\udcfen\0a\0", {}, "does not parse (line 1: expected a field's name"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_configuration_that_cannot_serve_the_engine_is_refused(first, refusal, text, fields, reason):
    first(text)
    assert reason in refusal(2, **fields)


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"runtime": Runtime("tensorrt", "10.3.0.30", Gpu("Orin NX", 87))}, None),
        (conventions(scale=1.0, std=(255.0, 255.0, 255.0)), None),
        (conventions(class_names=tuple("ABCD")), None),
        (conventions(class_names=tuple("abcde")), "the engine names 5 classes, and version 1 names 4"),
        (conventions(resample="bicubic"), "clients need resample bicubic for the engine and bilinear for version 1"),
        (conventions("unknown", resize="pad"), "though one of these is only a guess"),
        (images(None, 3, 9, 9), "is float32 ?x3x9x9 in the engine and float32 ?x3x8x8 in version 1"),
    ],
)
def test_a_harmless_difference_is_at_most_a_warning(first, add, fields, warning):
    first(EDITED.replace("3, 8, 8", "3, -1, -1"))
    assert [warning in line for line in add(2, **fields).json["warnings"]] == [True] * bool(warning)


def test_end_to_end_engines_may_scale_and_score_differently(add):
    add(1, **END_TO_END)
    assert add(2, **END_TO_END, **conventions(scores="softmax", **SCALINGS["imagenet"])).json["warnings"] == []


def test_an_unedited_configuration_follows_the_only_version_and_keeps_its_options(add):
    add(1, "--instances", 2, "--queue-delay", 7)
    result, config = add(1, batch=BatchRange(1, 8, 8), **END_TO_END), read_config(FOLDER)
    assert (config.max_batch_size, [tensor.name for tensor in config.output]) == (8, ["labels", "boxes", "scores"])
    assert (config.instance_group[0].count, config.dynamic_batching.max_queue_delay_microseconds) == (2, 7)
    assert "and the one that it replaces has logits, pred_boxes" in result.text
    assert sorted(path.name for path in FOLDER.iterdir()) == ["1", "config.pbtxt"]


def test_an_edited_configuration_follows_the_only_version_and_is_saved_first(first, add):
    first()
    outputs = {"logits": TINY.outputs["logits"], "boxes": TINY.outputs["pred_boxes"]}
    result = add(1, batch=BatchRange(1, 2, 2), outputs=outputs, **images(None, 8, 8, 3, dtype="uint8"))
    second = (
        EDITED.replace("size: 4", "size: 2")
        .replace("TYPE_FP32\n    dims: [ 3, 8, 8 ]", "TYPE_UINT8\n    dims: [8, 8, 3]")
        .replace(',\n  { name: "pred_boxes" data_type: TYPE_FP32 dims: [ 3, 4 ] }', "")
    ) + 'output {\n  name: "boxes"\n  data_type: TYPE_FP32\n  dims: [3, 4]\n}\n'
    assert CONFIG.read_text() == second
    assert "saved first as config.pbtxt.1.bak: the engine takes a batch of 1 to 2" in result.json["warnings"][0]

    assert add(1, **END_TO_END).status == 0
    assert [tensor.name for tensor in read_config(FOLDER).output] == ["boxes", "labels", "scores"]
    assert [Path(f"{CONFIG}.{number}.bak").read_text() for number in (1, 2)] == [EDITED, second]


def test_an_engine_of_a_fixed_batch_can_replace_the_only_version(first, add):
    first(EDITED.replace("preferred_batch_size: [ 2 ]", ""))
    assert add(1, **fixed_batch(2)).json["max_batch"] is None
    config = read_config(FOLDER)
    assert (config.max_batch_size, config.input[0].dims, config.output[1].dims) == (0, [2, 3, 8, 8], [2, 3, 4])


def test_a_replacement_is_refused_if_the_users_own_settings_or_another_version_need_the_old_shape(first, add, refusal):
    first(EDITED + WARM_UP)
    assert "[3, 9, 9] in the engine and [3, 8, 8] in a model_warmup" in refusal(1, **images(None, 3, 9, 9))
    assert "preferred_batch_size of 2, and the largest batch would be 1" in refusal(1, batch=BatchRange(1, 1, 1))
    add(2)
    assert "config.pbtxt allows 1 to 4" in refusal(1, batch=BatchRange(1, 2, 2))


@pytest.mark.parametrize(
    ("policy", "served", "warnings"),
    [
        ("", [10], ["Triton will not serve version 2: its default policy selects 10"]),
        ("version_policy { latest { num_versions: 2 } }", [2, 10], []),
        ("version_policy { all {} }", [1, 2, 10], []),
        (
            "version_policy { specific { versions: [1, 3] } }",
            [1],
            ["Triton will not serve version 2: the version_policy in config.pbtxt selects 1"],
        ),
    ],
)
def test_the_version_policy_is_kept_and_its_result_is_reported(first, add, policy, served, warnings):
    first(policy)
    add(10)
    (FOLDER / "011").mkdir()
    result = add(2).json
    assert (result["served_versions"], result["warnings"], CONFIG.read_text()) == (served, warnings, policy)


def test_the_engine_gets_the_file_name_that_triton_looks_for(first, add, refusal):
    first('default_model_filename: "a.plan" cc_model_filenames { key: "9.0" value: "h100.plan" }')
    for suffix in ("", ".json"):
        (FOLDER / f"1/model.plan{suffix}").rename(FOLDER / f"1/a.plan{suffix}")
    h100 = replace(ORIN, gpu=Gpu("H100", 90))
    assert (add(2).json["warnings"], add(2, runtime=h100).json["warnings"]) == ([], [])
    assert [manifest.load(FOLDER / "2" / name).runtime for name in ("a.plan", "h100.plan")] == [ORIN, h100]
    assert "no server loads both" in refusal(3, runtime=replace(h100, version="10.7.0"))


def test_the_plugin_library_of_other_versions_stays_and_is_in_the_command(first, add, refusal, library):
    first(attention=PLUGIN)
    assert f"plugins={FOLDER.resolve() / library.name}" in add(2).json["command"]
    assert add(3, attention=PLUGIN).json["warnings"] == []
    library.write_text("another build")
    assert "would replace another build, which version 1 needs" in refusal(4, attention=PLUGIN)
    (FOLDER / library.name).unlink()
    assert "version 1 needs libdetrt_plugin.so, which is not in the model's folder" in add(2).text
    assert "must be restarted" in add(4, attention=PLUGIN).text
    assert (FOLDER / library.name).read_text() == "another build"


def test_the_command_allows_the_host_code_of_another_version_and_says_so(add):
    add(1, "--allow-host-code", attention=replace(PLUGIN, embedded=True))
    result = add(2).json
    assert result["command"].endswith("version-compatible=true")
    assert result["warnings"] == ["version 1 embeds a plugin library, so the command lets Triton run code from engines"]


@pytest.mark.parametrize("file", ["model.plan", "model.plan.json"], ids=["another engine", "a damaged manifest"])
def test_a_version_without_its_manifest_is_known_only_by_the_configuration(first, add, refusal, library, file):
    first(attention=PLUGIN)
    (FOLDER / "1" / file).write_text("something else")
    assert "version 1 has no manifest that describes its model.plan, so it was not compared" in add(2).text
    library.write_text("another build")
    assert "which version 1 may need" in refusal(3, attention=PLUGIN)
    CONFIG.unlink()
    assert "version 1 has no manifest and there is no config.pbtxt" in refusal(3)


def test_a_new_configuration_fits_every_version(add, refusal):
    add(1, batch=BatchRange(2, 2, 4))
    CONFIG.unlink()
    error = refusal(2, **fixed_batch(8))
    assert "a new config.pbtxt would not fit version 1: the engine takes a batch of 2 to 4" in error
    assert (add(2).json["max_batch"], read_config(FOLDER).input[0].dims) == (None, [-1, 3, 8, 8])


def test_a_full_disk_leaves_no_empty_version(first, add, monkeypatch):
    def fail(source, copy):
        raise OSError(errno.ENOSPC, "No space left on device")

    first()
    before = contents()
    monkeypatch.setattr(shutil, "copyfile", fail)
    assert (add(2, "--instances", 2).status, contents()) == (3, before)
