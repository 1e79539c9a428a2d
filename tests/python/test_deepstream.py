"""`detrt deepstream`. The demo is built once, and the other tests reuse that engine under edited manifests."""

import ctypes
import ctypes.util
import json
import os
import shlex
import shutil
import stat
import subprocess
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote_to_bytes

import numpy as np
import pytest

import detrt
from detrt.api import deepstream
from detrt.building.inputs import open_inputs
from detrt.conventions import Conventions, Preprocessing, Signature
from detrt.deploy.deepstream_app import app_config, read_settings
from detrt.deploy.deepstream_keys import read_groups
from detrt.deploy.deepstream_labels import labels_of
from detrt.deploy.deepstream_nvinfer import infer_config, nearest_filter
from detrt.deploy.deepstream_sources import read_sources
from detrt.engine import manifest
from detrt.engine.manifest import AttentionPath
from detrt.graph.compile import write_network
from detrt.graph.passes.processing.forms import suit_deepstream
from detrt.progress import silent
from detrt.shapes import BatchRange
from detrt.sources.original import open_original
from detrt.system.machine import Gpu
from detrt.system.tensorrt_install import Runtime
from detrt.tensors import TensorSpec
from faults import wrapped
from models import run_onnx
from other_exports import EXPORTS, TRUTH, UNDO_IMAGENET, assert_finds_the_shapes, detect, export_as, wide_picture

ORIN = Runtime("tensorrt", "10.3.0", Gpu("Orin", 87))
CAMERA_URL = "rtsp://admin:hunter2@camera.invalid/1"
INFER, APP, LABELS = Path("out/config_infer_primary.txt"), Path("out/deepstream_app.txt"), Path("out/labels.txt")
LOGITS = "float[N,50,3] logits, float[N,50,4] pred_boxes", "logits = Identity (pred_logits)"


def groups(path):
    return read_groups(path.read_text())


@pytest.fixture(scope="module")
def built(demo_onnx, tmp_path_factory):
    if find_spec("tensorrt_rtx") is None:
        pytest.skip("needs tensorrt-rtx")
    build = detrt.BuildOptions(check=detrt.CheckOptions(samples=2))
    options = detrt.DeepStreamOptions(build=build, sources=(CAMERA_URL, "/dev/video1"), threshold=0.4)
    return detrt.build_for_deepstream(demo_onnx, tmp_path_factory.mktemp("deepstream") / "out", options)


@pytest.fixture(scope="module")
def open_once():
    """This takes the place of `open_original`, and reads each model only once."""
    opened = {}

    def open_model(model, options, shapes, *rest):
        key = repr((Path(model).name, options, shapes))
        return opened.get(key) or opened.setdefault(key, open_original(model, options, shapes, *rest))

    return open_model


@pytest.fixture
def rerun(built, command, monkeypatch, open_once):
    """Run the command without its long steps. The manifest gets the planned batch range, and any other `fields`."""

    def run(*arguments, model=built.build.swapped_onnx, **fields):
        def describe(model, engine, options, form, progress):
            batch = open_inputs(model, options, form, progress).batch
            described = replace(built.build.manifest, **{"runtime": ORIN, "batch": batch} | fields)
            return replace(built.build, engine=engine, manifest=described)

        monkeypatch.setattr(deepstream, "build_checked_engine", describe)
        return command("deepstream", model, "-o", "out", *arguments)

    for module in ("detrt.api.deepstream", "detrt.building.inputs"):
        monkeypatch.setattr(f"{module}.open_original", open_once)
    return run


@pytest.fixture
def refusal(command, demo_onnx, monkeypatch):
    """Return the message of a command that must fail before the build starts, and write nothing."""
    monkeypatch.setattr(deepstream, "build_checked_engine", None)

    def run(*arguments, model=demo_onnx, folder="out"):
        before = sorted(Path().rglob("*"))
        result = command("deepstream", model, "-o", folder, *arguments)
        assert (result.status, sorted(Path().rglob("*"))) == (2, before)
        assert "hunter2" not in result.text + result.json["error"]
        return result.json["error"]

    return run


def test_the_engine_is_checked_in_the_form_that_the_parser_reads(built):
    made = manifest.load(built.folder / "deepstream.engine")
    assert made.inputs == {"images": TensorSpec("float32", (None, 3, 160, 160))}
    assert made.outputs == {
        "detection_classes": TensorSpec("float32", (None, 50)),
        "detection_boxes": TensorSpec("float32", (None, 50, 4)),
        "detection_scores": TensorSpec("float32", (None, 50)),
    }
    assert (made.batch, made.check.passed, set(made.check.outputs)) == (BatchRange(1, 2, 2), True, set(made.outputs))
    assert built.labels.read_text() == "disc\nsquare\ntriangle\n"
    assert groups(built.infer_config) == {
        "property": {
            "model-engine-file": "deepstream.engine",
            "batch-size": "2",
            "gie-unique-id": "1",
            "network-type": "0",
            "process-mode": "1",
            "net-scale-factor": "1",
            "model-color-format": "0",
            "maintain-aspect-ratio": "0",
            "symmetric-padding": "0",
            "scaling-compute-hw": "1",
            "scaling-filter": "3",
            "labelfile-path": "labels.txt",
            "num-detected-classes": "3",
            "custom-lib-path": "/opt/nvidia/deepstream/deepstream/lib/libnvds_infercustomparser.so",
            "parse-bbox-func-name": "NvDsInferParseCustomTfSSD",
            "cluster-mode": "4",
        },
        "class-attrs-all": {"pre-cluster-threshold": "0.4"},
    }


def test_a_password_is_in_one_file_which_only_its_owner_can_read(built, rerun):
    assert [path.name for path in built.folder.iterdir() if b"hunter2" in path.read_bytes()] == [APP.name]
    assert stat.S_IMODE(built.app_config.stat().st_mode) == 0o600
    assert built.infer_config.stat().st_mode == built.build.manifest_file.stat().st_mode
    result = rerun("--source", CAMERA_URL)
    assert "hunter2" not in result.text + json.dumps(result.json) + repr(detrt.DeepStreamOptions(sources=(CAMERA_URL,)))


def test_the_printed_command_rebuilds_from_a_copy_of_the_folder_and_keeps_its_settings(built, rerun):
    shutil.copytree(built.folder, "out")
    before = {path: path.read_bytes() for path in (INFER, APP, LABELS)}
    text = rerun(model="out/deepstream.engine.swapped.onnx", runtime=built.build.manifest.runtime).text
    assert "DeepStream CANNOT load this engine" in text
    words = shlex.split(next(line for line in text.splitlines() if line.lstrip().startswith("detrt ")))
    graph, reference = "deepstream.engine.swapped.onnx", "deepstream.engine.reference.npz"
    assert words == ["detrt", "deepstream", graph, "--reference", reference, "-o", ".", "--batch", "2"]
    os.chdir("out")
    result = rerun(*words[3:], model=graph)
    os.chdir("..")
    assert (result.json["source_count"], result.json["threshold"], result.json["saved_edits"]) == (2, 0.4, {})
    assert {path: path.read_bytes() for path in before} == before


def test_the_start_command_preloads_the_plugin_from_a_folder_of_any_name(rerun, tmp_path):
    library, folder = tmp_path / "libdetrt_plugin.so", tmp_path / "it's a: $(folder) #1"
    library.write_bytes(b"the plugin")
    result = rerun("-o", folder, attention=AttentionPath("plugin", "", library))
    assert f"Start it with:\n         {result.json['command']}" in result.text
    application = 'deepstream-app() { cat "$LD_PRELOAD"; grep ^uri= "$2"; }'
    shell = subprocess.run(["bash", "-c", f"{application}; {result.json['command']}"], capture_output=True, text=True)
    sample = "file:///opt/nvidia/deepstream/deepstream/samples/streams/sample_1080p_h264.mp4"
    assert shell.stdout == f"the pluginuri={sample}\n"


def test_edited_files_are_saved_under_free_numbers_and_unedited_ones_are_not(rerun):
    rerun("--source", "/dev/video0")
    assert rerun("--source", "/dev/video1", "--threshold", 0.25).json["saved_edits"] == {}
    edits = {LABELS: b"caf\xe9\n", APP: APP.read_bytes() + f"# {CAMERA_URL}\n".encode()}
    for path, content in edits.items():
        path.write_bytes(content)
    Path("out/labels.txt.1.bak").write_text("earlier")
    result = rerun("--source", "/dev/video2")
    assert "labels.txt had been edited, and was saved as out/labels.txt.2.bak" in result.text
    assert {Path("out", name): Path(copy).read_bytes() for name, copy in result.json["saved_edits"].items()} == edits
    assert stat.S_IMODE(Path("out/deepstream_app.txt.1.bak").stat().st_mode) == 0o600
    assert (LABELS.read_text(), result.json["threshold"]) == ("disc\nsquare\ntriangle\n", 0.25)
    Path("out/.detrt-checksums.json").write_text("damaged")
    assert list(rerun("--threshold", 0).json["saved_edits"]) == [INFER.name]
    assert groups(INFER)["class-attrs-all"] == {"pre-cluster-threshold": "0.0"}


def test_without_sources_the_users_own_configuration_stays_and_sets_the_batch(rerun):
    APP.parent.mkdir()
    APP.write_text(own := "[source0]\nenable=1\ntype=3\nnum-sources=3\n[source1]\nenable=0\n[source2]\n enable = 1\n")
    assert "Left out/deepstream_app.txt as it is, with 4 sources" in rerun().text
    assert (APP.read_text(), groups(INFER)["property"]["batch-size"]) == (own, "4")
    assert "name the sources again" in rerun("--display").json["error"]
    assert read_settings("[source-list]\nlist=file:///a;file:///b;\n").source_count == 2


@pytest.mark.parametrize(
    ("arguments", "batch"),
    [([], (1, 3, 3)), (["--batch", 2], (1, 2, 2)), (["--shapes", "images:8x3x160x160"], (8, 8, 8))],
)
def test_the_batch_follows_the_sources_unless_it_is_given(rerun, arguments, batch):
    result = rerun(*["--source", CAMERA_URL] * 3, *arguments).json
    assert tuple(result["build"]["manifest"]["batch"].values()) == batch
    assert (groups(INFER)["property"]["batch-size"], groups(APP)["streammux"]["batch-size"]) == (str(batch[2]), "3")
    assert any("take turns" in warning for warning in result["warnings"]) == (batch[2] < 3)


def test_a_model_with_a_fixed_batch_serves_any_number_of_sources(rerun, demo_onnx):
    model = wrapped(demo_onnx, "fixed.onnx", *LOGITS, "float[2,3,160,160] images")
    assert rerun(*["--source", CAMERA_URL] * 5, "--scaling", "0-1", model=model).status == 0
    assert (groups(INFER)["property"]["batch-size"], groups(APP)["streammux"]["batch-size"]) == ("2", "5")
    assert LABELS.read_text() == "0\n1\n2\n"
    assert "fixed at 2" in rerun("--batch", 5, "--scaling", "0-1", model=model).json["error"]


def test_names_typed_into_the_labels_stay_if_the_model_has_none(rerun, demo_onnx):
    nameless = partial(rerun, "--scaling", "0-1", model=wrapped(demo_onnx, "nameless.onnx", *LOGITS))
    assert (nameless().status, LABELS.read_text()) == (0, "0\n1\n2\n")
    LABELS.write_text("cup\nbox\nhat\n")
    for _ in range(2):
        assert "was kept" in nameless().json["warnings"][0]
        assert LABELS.read_text() == "cup\nbox\nhat\n"
    LABELS.write_text("too\nfew\n")
    assert (list(nameless().json["saved_edits"]), LABELS.read_text()) == (["labels.txt"], "0\n1\n2\n")


def test_an_engine_of_a_tensorrt_that_no_deepstream_has_gets_a_warning(rerun):
    assert rerun().json["warnings"] == []
    assert "cannot load this engine" in rerun(runtime=replace(ORIN, version="11.0.0")).json["warnings"][0]


def test_each_kind_of_source_gets_its_group():
    addresses = ["/dev/video12", "RTSP://camera.invalid:8554/a", "https://videos.invalid/a.mp4?at=1", "file:///a b.mp4"]
    written = read_groups(app_config(read_sources([*addresses, "0"]), None, keeps_aspect=False, display=True))
    sources = [written[f"source{number}"] for number in range(5)]
    assert [(source["type"], source.get("uri") or source["camera-v4l2-dev-node"]) for source in sources] == [
        ("1", "12"),
        ("4", "rtsp://camera.invalid:8554/a"),
        ("2", "https://videos.invalid/a.mp4?at=1"),
        ("2", "file:///a%20b.mp4"),
        ("1", "0"),
    ]
    assert (written["tiled-display"]["rows"], written["tiled-display"]["columns"]) == ("2", "3")
    assert written["sink1"] == {"enable": "1", "type": "2", "sync": "0"}


@pytest.mark.parametrize(
    ("addresses", "size", "expected"),
    [
        (["file:///a.mp4", "http://videos.invalid/a.MP4"], None, ("0", "1080", "1920")),
        (["file:///a.mp4", "http://camera.invalid/video.mjpg"], None, ("1", "1080", "1920")),
        (["/dev/video0"], None, ("1", "480", "640")),
        (["/dev/video0"], (720, 1280), ("1", "720", "1280")),
    ],
)
def test_the_muxer_suits_the_sources_and_no_display_is_needed(addresses, size, expected):
    written = read_groups(app_config(read_sources(addresses), size, keeps_aspect=False, display=False))
    assert tuple(written["streammux"][key] for key in ("live-source", "height", "width")) == expected
    assert written["source0"].get("camera-width", expected[2]) == expected[2]
    assert [sink["type"] for name, sink in written.items() if "sink" in name and sink["enable"] == "1"] == ["1"]


def test_glib_reads_back_each_path_and_url_as_it_was_given(tmp_path):
    if not (library := ctypes.util.find_library("glib-2.0")):
        pytest.skip("needs GLib")
    glib = ctypes.CDLL(library)
    glib.g_key_file_new.restype, glib.g_key_file_get_string.restype = ctypes.c_void_p, ctypes.c_char_p
    video = tmp_path / os.fsdecode(b" a\n[sink3]\nenable=1 #%s;\\n?\xff ")
    video.touch()
    url = "rtsp://admin:p%40ss%n@camera.invalid/é?a=b;c\\n#[sink3]"
    text = app_config(read_sources([str(video), url]), None, keeps_aspect=False, display=False).encode()
    keys = ctypes.c_void_p(glib.g_key_file_new())
    assert glib.g_key_file_load_from_data(keys, text, ctypes.c_size_t(len(text)), 0, None)
    first, second = (glib.g_key_file_get_string(keys, name, b"uri", None) for name in (b"source0", b"source1"))
    assert (unquote_to_bytes(first), second.decode()) == (b"file://" + bytes(video), url)
    assert not glib.g_key_file_has_group(keys, b"sink3")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "it is empty"),
        ("missing.mp4", "'missing.mp4' is no file, camera or URL"),
        (".", "no file, camera or URL"),
        (f" {CAMERA_URL}", "it is no file, camera or URL"),
        (CAMERA_URL.replace("//", "/"), "it is no file, camera or URL"),
        (f"{CAMERA_URL}\n[sink3]", "a control character"),
        (f"{CAMERA_URL} ", "a space"),
        (f"{CAMERA_URL}\udcff", "not UTF-8"),
        (CAMERA_URL.replace("hunter2", "hunter2/x"), "%2F"),
        (CAMERA_URL.replace("hunter2", "hunter2@x"), "%40"),
        (CAMERA_URL.replace("rtsp", "ftp"), "a URL starts with one of file, rtsp"),
        ("file://video.mp4", "an absolute path"),
        ("file:///a%00.mp4", "an absolute path"),
        ("/dev/v4l/by-id/missing", "does not lead to a camera"),
        ("0", "named twice"),
    ],
)
def test_a_bad_source_is_refused_by_its_number(refusal, source, cause):
    message = refusal("--source", "/dev/video0", "--source", source)
    assert message.startswith("--source number 2 ")
    assert cause in message


def test_folders_and_options_that_cannot_work_are_refused(refusal):
    Path("file").touch()
    Path("taken/labels.txt").mkdir(parents=True)
    assert "not a folder" in refusal(folder="file")
    assert "taken/labels.txt is not a plain file" in refusal(folder="taken")
    assert all("no command could be printed" in refusal(folder=name) for name in ("a\nb", "\udcff"))
    assert "threshold cannot be nan" in refusal("--threshold", "nan")
    assert "--batch cannot be used with shapes" in refusal("--batch", 2, "--max-shapes", "images:4x3x160x160")
    assert "No such option" in refusal("--embed-plugin")
    with pytest.raises(detrt.InputError, match="end_to_end cannot be used"):
        detrt.build_for_deepstream("demo", "out", detrt.DeepStreamOptions(build=detrt.BuildOptions(end_to_end=True)))


def test_a_model_that_cannot_work_is_refused_before_the_build(refusal, demo_onnx):
    Path("names.txt").write_text("disc\nbox; crate\ntriangle\n")
    assert "'box; crate' as the name of class 1" in refusal("--class-names", "names.txt")
    assert "Use --resize stretch" in refusal("--resize", "pad", "--scaling", "imagenet")
    reshape = "shape = Constant <value = int64[4] {1,3,160,160}> () pixels = Reshape (images, shape)"
    baked = wrapped(demo_onnx, "baked.onnx", *LOGITS, before=reshape)
    assert "does not run at every batch" in refusal("--batch", 2, model=baked)


@pytest.mark.parametrize("name", ["a\nb", "a\rb", "a\0b", "a\u2028b", "a;b", "a\udcffb", "é" * 59])
def test_a_name_that_nvinfer_would_change_is_refused(name):
    with pytest.raises(detrt.InputError, match="as the name of class 1"):
        labels_of(Conventions(class_names=("first", name)))


LABELLED = Signature(labels="labels", boxes="boxes", scores="scores")


@pytest.mark.parametrize(
    ("fields", "labels", "filtered"),
    [
        ({"class_names": ("#1", "50%s", "[a]=b\\n", "é" * 58)}, ["#1", "50%s", "[a]=b\\n", "é" * 58], None),
        ({"class_names": ("a", "", " ", "d"), "class_count": 5}, ["a", "1", "2", "d", "4"], None),
        ({"class_count": 3}, ["0", "1", "2"], None),
        ({"class_count": 3, "scores": "softmax"}, ["0", "1"], None),
        ({"class_names": ("a", "b", "none"), "class_count": 3, "background": "last"}, ["a", "b", "none"], "2"),
        ({"class_names": ("", "a", "b"), "class_count": 3, "background": "first"}, ["0", "a", "b"], "0"),
        ({"class_count": 2, "background": "first", "signature": LABELLED}, ["0", "1", "2"], "0"),
    ],
)
def test_every_id_has_its_line_and_the_background_is_dropped(built, fields, labels, filtered):
    listed = labels_of(Conventions(**fields))
    written = read_groups(infer_config(built.build.manifest, listed, 0.5, (1080, 1920)))
    assert listed.as_text().split("\n") == [*labels, ""]
    assert written["property"]["num-detected-classes"] == str(len(labels))
    assert written["property"].get("filter-out-class-ids") == filtered


def test_a_model_that_does_not_show_its_number_of_classes_is_refused():
    with pytest.raises(detrt.InputError, match="give --class-names"):
        labels_of(Conventions(signature=LABELLED))


def test_grey_bgr_and_padded_models_get_their_pixels(built, rerun):
    described = replace(built.build.manifest.description, preprocessing=Preprocessing("pad", channels="bgr"))
    rerun(description=described)
    written = groups(INFER)["property"] | groups(APP)["streammux"]
    assert [written[key] for key in ("model-color-format", "maintain-aspect-ratio", "enable-padding")] == ["1"] * 3
    rerun(inputs={"images": TensorSpec("float32", (None, 1, 160, 160))})
    assert groups(INFER)["property"]["model-color-format"] == "2"


@pytest.mark.parametrize(
    ("preprocessing", "frame", "expected"),
    [
        (Preprocessing(), (1080, 1920), 3),
        (Preprocessing(), (720, 1280), 1),
        (Preprocessing(), (640, 1920), 1),
        (Preprocessing("pad"), (640, 1920), 3),
        (Preprocessing(), (0, 0), 1),
        (Preprocessing(resample="bicubic"), (480, 640), 1),
        (Preprocessing(antialias=False), (1080, 1920), 1),
        (Preprocessing(resample="bicubic", antialias=False), (1080, 1920), 2),
        (Preprocessing(resample="nearest"), (1080, 1920), 0),
    ],
)
def test_the_filter_is_the_nearest_that_can_work(preprocessing, frame, expected):
    assert nearest_filter(preprocessing, frame, (640, 640)) == expected


BYTES_LAST = """planes = Transpose <perm = [0, 3, 1, 2]> (images) floats = Cast <to = 1> (planes)
    most = Constant <value = float {255}> () pixels = Div (floats, most)"""


@pytest.mark.parametrize(
    ("kind", "options", "first_id"),
    [
        ("upstream", {"scaling": "0-1", "resize": "pad"}, 0),
        ("normalized softmax", {"scaling": "imagenet"}, 1),
        ("bytes with the channels last", {}, 0),
    ],
)
def test_other_exports_give_the_parser_their_boxes(demo_onnx, tmp_path, kind, options, first_id):
    """The picture is fed, and the outputs are read, as nvinfer and its parser do it."""
    model, suited = tmp_path / "model.onnx", tmp_path / "suited.onnx"
    if kind.startswith("bytes"):
        wrapped(demo_onnx, model, *LOGITS, "uint8[N,160,160,3] images", BYTES_LAST)
    elif kind.endswith("softmax"):
        wrapped(demo_onnx, model, *EXPORTS["softmax with the background first"], before=UNDO_IMAGENET)
    else:
        export_as(demo_onnx, kind, model)
    network = open_original(model, detrt.ModelOptions(**options), {}, silent).network()
    suit_deepstream(network, silent)
    height, pixels = 80 if "resize" in options else 160, np.zeros((1, 3, 160, 160), np.float32)
    pixels[0, :, :height] = np.moveaxis(np.asarray(wide_picture().resize((160, height))), 2, 0)
    classes, boxes, scores = run_onnx(network.to_onnx(), images=pixels)
    classes, boxes = classes[scores >= 0.5], boxes[scores >= 0.5]
    assert (np.sort(classes) - first_id).tolist() == [0, 1, 2]
    corners = boxes[np.argsort(classes)][:, [1, 0, 3, 2]] * 160 * np.tile([640 / 160, 320 / height], 2)
    np.testing.assert_allclose(corners, TRUTH, atol=10, equal_nan=False)
    write_network(network, suited)
    assert_finds_the_shapes(detect(suited)[0], first_id)
