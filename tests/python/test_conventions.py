"""Other teams' exports are read rightly, or refused with the option that would settle it."""

import json
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

import detrt
from detrt import BuildOptions, InputError, ModelOptions, SwapOptions
from detrt.detection.scaling import choose_scaling
from detrt.engine import manifest
from detrt.graph.compile import read_network, write_network
from detrt.graph.passes.processing.forms import add_processing
from detrt.progress import silent
from detrt.sources.backends import open_backend
from detrt.sources.evidence import readings
from detrt.sources.original import open_original
from faults import wrapped
from other_exports import (
    DECODE,
    EXPORTS,
    IMAGES,
    NAMES,
    RANKED,
    assert_finds_the_shapes,
    detect,
    export_as,
    wide_picture,
    with_background,
)

needs_tensorrt = pytest.mark.skipif(find_spec("tensorrt_rtx") is None, reason="needs tensorrt-rtx")
SEVERAL_SCALINGS = ("Paddle", "mmdeploy", "NMS", *(kind for kind in EXPORTS if "softmax" in kind))


@pytest.fixture
def export(demo_onnx, tmp_path):
    return lambda kind, metadata=None: export_as(demo_onnx, kind, tmp_path / "model.onnx", metadata)


@pytest.mark.parametrize("kind", [kind for kind in EXPORTS if kind != "normalized"])
def test_running_the_graph_shows_what_its_outputs_mean(export, kind):
    scaling, batch = "0-1" if kind in SEVERAL_SCALINGS else None, 1 if kind == "NMS" else 2
    pictures = [wide_picture().resize((320, 320)), wide_picture()]
    outputs = {"labels": "classes", "boxes": "boxes", "scores": "best"} if kind == "a softmax's labels" else None
    resize = "stretch" if outputs or kind == "NMS" else None
    _, boxes = detect(export(kind), pictures, batch, scaling=scaling, resize=resize, outputs=outputs)
    assert_finds_the_shapes(boxes, first_id=kind.endswith("background first"))


@pytest.mark.parametrize(
    ("layout", "matrix", "factors"),
    [
        ("yxyx", "0,1,0,1, 1,0,1,0, 0,-0.5,0,0.5, -0.5,0,0.5,0", "1080,1920,1080,1920"),
        ("xywh", "1,0,0,0, 0,1,0,0, -0.5,0,1,0, 0,-0.5,0,1", "1,1,1,1"),
        ("xyxy", "1,0,1,0, 0,1,0,1, -0.5,0,0.5,0, 0,-0.5,0,0.5", "1,1,1,1"),
        ("cxcywh", "1,0,0,0, 0,1,0,0, 0,0,1,0, 0,0,0,1", "1920,1080,1920,1080"),
    ],
)
def test_mirroring_the_picture_tells_apart_layouts_that_look_alike(demo_onnx, tmp_path, layout, matrix, factors):
    after = f"""{DECODE} matrix = Constant <value = float[4,4] {{{matrix}}}> () laid_out = MatMul (pred_boxes, matrix)
        factors = Constant <value = float[4] {{{factors}}}> () places = Mul (laid_out, factors)"""
    model = wrapped(demo_onnx, tmp_path / "a.onnx", RANKED.replace("boxes", "places"), after)
    (boxes,) = detect(
        model, scaling="0-1", resize="stretch", outputs={"labels": "labels", "boxes": "places", "scores": "scores"}
    )
    assert_finds_the_shapes(boxes)


@pytest.mark.parametrize("kind", ["Paddle", "mmdeploy", "softmax", "normalized"])
def test_a_family_with_several_scalings_is_not_guessed_at(export, kind):
    with pytest.raises(InputError, match="--scaling"):
        detect(export(kind))


def test_upstreams_names_on_a_vision_transformer_have_no_default(demo_onnx, tmp_path):
    patches = """kernel = Constant <value = int64[4] {1, 3, 16, 16}> ()
        weights = ConstantOfShape (kernel)
        tokens = Conv <kernel_shape = [16, 16], strides = [16, 16]> (images, weights)
        nothing = ReduceMean <keepdims = 0> (tokens)
        pixels = Identity (images)"""
    after = DECODE + "boxes = Add (corner_pixels, nothing)"
    with pytest.raises(InputError, match="--scaling"):
        detect(wrapped(demo_onnx, tmp_path / "vit.onnx", RANKED, after, IMAGES, patches))


def test_a_scaling_wins_only_by_a_clear_margin():
    rng = np.random.default_rng(0)
    right = rng.uniform(0.4, 0.8, 32)

    def choose(best, second):
        scores = {"0-255": 0.1 * best, "0-1": second, "imagenet": best}
        return choose_scaling(lambda name, images: scores[name][list(images)], range(32))

    assert choose(right, right - rng.normal(0.1, 0.05, 32)) == ("imagenet", True)
    assert not choose(right, right - rng.normal(0.01, 0.01, 32))[1]
    assert not choose(right / 4, right / 4 - rng.normal(0.08, 0.01, 32))[1]


def test_the_channel_order_is_an_option(demo_onnx, tmp_path):
    """The demo is blind to colour, so this copy sees only the input's first channel."""
    first = "first = Constant <value = int64[3] {0, 0, 0}> ()\npixels = Gather <axis = 1> (images, first)"
    model = wrapped(
        demo_onnx, tmp_path / "first.onnx", "float[N,50,3] pred_logits, float[N,50,4] pred_boxes", before=first
    )
    blue = np.asarray(wide_picture()).copy()
    blue[..., 2], blue[..., :2] = np.asarray(wide_picture().convert("L")), 200
    assert_finds_the_shapes(detect(model, [blue], channels="bgr")[0])
    assert not len(detect(model, [blue])[0].xyxy)


def test_options_describe_outputs_that_show_nothing(demo_onnx, tmp_path):
    after = DECODE + "doubled = Add (corner_pixels, corner_pixels)\nodd = Concat <axis = 2> (score, doubled, label)"
    model = wrapped(demo_onnx, tmp_path / "odd.onnx", "float[N,50,6] odd", after)
    with pytest.raises(InputError, match="--box-frame"):
        detect(model, scaling="0-1")
    described = {"scaling": "0-1", "columns": ("score", "box", "label"), "box_frame": (320, 320)}
    with pytest.raises(InputError, match="--resize stretch or pad"):
        detect(model, **described)
    assert_finds_the_shapes(detect(model, resize="stretch", **described)[0])


def test_rfdetrs_metadata_gives_names_and_the_resize_filter(export):
    stated = {"schema_version": 1, "means": [0.485, 0.456, 0.406], "stds": [0.229, 0.224, 0.225]}
    stated |= {"resize_antialias": False, "class_id_to_name": dict(enumerate(NAMES))}
    model = export("rfdetr", {"rfdetr_inference": json.dumps(stated)})
    assert sorted(detect(model)[0].class_name) == list(NAMES)
    assert sorted(detect(model, class_names=("a", "b", "c"))[0].class_name) == ["a", "b", "c"]
    assert not detrt.inspect(model).conventions.preprocessing.antialias
    with pytest.raises(InputError, match="damaged or too new"):
        detect(export("rfdetr", {"rfdetr_inference": json.dumps(stated | {"schema_version": 2})}))
    for means in ([], [0.5, 0.5]):
        with pytest.raises(InputError, match="not one number, or one for each colour"):
            detect(export("rfdetr", {"rfdetr_inference": json.dumps(stated | {"means": means})}))


def test_paddles_settings_beside_the_file_are_read(export, tmp_path):
    (tmp_path / "infer_cfg.yml").write_text(
        "Preprocess:\n- {type: Resize, interp: 2, keep_ratio: false, target_size: [160, 160]}\n"
        "- {type: NormalizeImage, norm_type: none, mean: [1, 1, 1], std: [9, 9, 9]}\n"
        "label_list: [disc, square, triangle]"
    )
    (boxes,) = detect(export("Paddle"))
    assert_finds_the_shapes(boxes)
    assert sorted(boxes.class_name) == list(NAMES)


ANY_SIZE = """first = Shape <end = 2> (pixel_values)
    sides = Constant <value = int64[2] {160, 160}> ()
    sizes = Concat <axis = 0> (first, sides)
    pixels = Resize <mode = "linear"> (pixel_values, "", "", sizes)"""
"""These nodes let the demo take an input of any size, as DETR does."""


@pytest.mark.parametrize("has_mask", [False, True])
def test_detr_is_padded_only_if_it_takes_a_mask(demo_onnx, tmp_path, has_mask):
    """With a mask, this model gives fractions of the unpadded image, as DETR does."""
    inputs = "float[N,C,H,W] pixel_values" + ", int64[N,64,64] pixel_mask" * has_mask
    after = """logits = Identity (pred_logits)
        mask = Cast <to = 1> (pixel_mask)
        share = ReduceMean <axes = [1, 2]> (mask)
        is_y = Constant <value = bool[4] {0, 1, 0, 1}> ()
        one = Constant <value = float {1}> ()
        shares = Where (is_y, share, one)
        boxes = Div (pred_boxes, shares)"""
    after = after if has_mask else "logits = Identity (pred_logits)\nboxes = Identity (pred_boxes)"
    outputs = "float[N,50,3] logits, float[N,50,4] boxes"
    (tmp_path / "onnx").mkdir()
    model = wrapped(demo_onnx, tmp_path / "onnx/model.onnx", outputs, after, inputs, ANY_SIZE)
    processor = {"size": {"shortest_edge": 160, "longest_edge": 160}, "do_normalize": False}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    config = {"model_type": "deformable_detr", "id2label": dict(enumerate(NAMES))}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (boxes,) = detect(model, outputs={"logits": "logits", "boxes": "boxes"})
    assert_finds_the_shapes(boxes)
    assert detrt.inspect(model).conventions.preprocessing.resize == ("pad" if has_mask else "stretch")


def test_a_stretched_detr_takes_the_shape_of_its_pictures(demo_onnx, tmp_path):
    """On COCO, DETR-R50 loses four AP points if all photographs are stretched to the limits of both its edges."""
    outputs, after = "float[N,50,3] logits, float[N,50,4] pred_boxes", "logits = Identity (pred_logits)"
    model = wrapped(demo_onnx, tmp_path / "model.onnx", outputs, after, "float[N,3,H,W] pixel_values", ANY_SIZE)
    processor = {"size": {"shortest_edge": 180, "longest_edge": 300}, "do_normalize": False}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "deformable_detr", "num_labels": 3}))
    (tall := tmp_path / "tall").mkdir()
    for number, size in enumerate([(40, 60), (40, 60), (90, 30)]):
        wide_picture().resize(size).save(tall / f"{number}.png")

    def size_for(*arguments):
        return open_original(model, ModelOptions(), {}, silent, *arguments).inputs["pixel_values"].shape[2:]

    assert (size_for(), size_for(tall), size_for(tall, [(1280, 720)])) == ((180, 240), (270, 180), (169, 300))
    opened = open_backend(model, detrt.RunOptions(), [tall / "0.png", tall / "missing.png"], silent)
    assert opened.backend.inputs["pixel_values"].shape[2:] == (270, 180)
    swapped = detrt.swap(model, tmp_path / "out/frames.onnx", SwapOptions(frames=(90, 160), slim=False)).output
    assert read_network(swapped).network.conventions.in_graph.size == (169, 300)
    assert detrt.check_parity(model, swapped, detrt.ParityOptions(check=detrt.CheckOptions(samples=2))).passed


def test_swap_stores_each_convention_with_its_source(export, tmp_path):
    options = SwapOptions(model=ModelOptions(resample="bicubic"))
    swapped = detrt.swap(export("height first"), tmp_path / "swapped.onnx", options).output
    stored = read_network(swapped).network.conventions
    assert (stored.preprocessing.sizes, stored.preprocessing.resample, stored.class_count) == ("hw", "bicubic", 3)
    assert [stored.origins[name] for name in ("sizes", "resample", "mean")] == [
        "measurement",
        "option",
        "family default",
    ]
    assert_finds_the_shapes(detect(swapped)[0])


@needs_tensorrt
def test_a_build_records_an_unknown_scaling_and_a_rebuild_keeps_its_correction(export, tmp_path):
    model, engine, few = export("normalized"), tmp_path / "model.engine", detrt.CheckOptions(samples=4)
    with pytest.raises(InputError, match=r"--end-to-end depends on .*--scaling"):
        detrt.build(model, engine, BuildOptions(end_to_end=True))
    assert detrt.build(model, engine, BuildOptions(check=few)).manifest.description.origins["mean"] == "unknown"
    graph, data = manifest.kept_files(engine)
    with pytest.raises(InputError, match="--scaling"):
        detect(graph)
    with pytest.raises(InputError, match="differ in their mean"):
        detrt.build(graph, engine, BuildOptions(model=ModelOptions(scaling="imagenet"), end_to_end=True))

    said, options = [], BuildOptions(model=ModelOptions(scaling="imagenet"))
    corrected = detrt.build(graph, engine, options, said.append).manifest.description
    assert any("keep their earlier pre-processing" in words for words in said)
    assert (corrected.origins["mean"], corrected.preprocessing.std[0]) == ("option", 0.229)
    assert_finds_the_shapes(detect(graph)[0])
    assert detrt.check_parity(data, graph).passed


@pytest.mark.parametrize(
    "kind", ["height first", "a camera's constant size", "Paddle", "softmax with the background first"]
)
def test_end_to_end_gives_the_same_boxes(export, kind, tmp_path):
    network = open_original(export(kind), ModelOptions(scaling="0-1"), {}, silent).network()
    add_processing(network, silent)
    write_network(network, tmp_path / "whole.onnx")
    assert onnx.load(tmp_path / "whole.onnx").graph.output[1].name == "boxes"
    _, boxes = detect(tmp_path / "whole.onnx", [wide_picture().resize((99, 99)), wide_picture()], batch=2)
    assert_finds_the_shapes(boxes, first_id=kind.endswith("background first"))


def test_a_list_of_the_whole_batchs_rows_is_checked_image_by_image(export, tmp_path):
    model = export("Paddle")
    swapped = detrt.swap(model, tmp_path / "swapped.onnx").output
    options = detrt.ParityOptions(shapes={"images": (3, 3, 160, 160)})
    result = detrt.check_parity(model, swapped, options)
    assert (result.verdict, result.steps[-1].batch) == ("passed", 3)

    faulty = onnx.load(swapped)
    next(node for node in faulty.graph.node if node.output == ["original_size"]).op_type = "Mul"
    onnx.save(faulty, swapped)
    assert not detrt.check_parity(model, swapped, options).passed


@pytest.mark.parametrize("kind", ["constant sizes", "height first", "Paddle"])
def test_an_export_of_another_family_is_compared_on_its_own_terms(export, demo_onnx, kind):
    told = ModelOptions(size_order="hw" if kind == "height first" else None)
    options = detrt.ParityOptions(model=told, check=detrt.CheckOptions(samples=4))
    assert detrt.check_parity(demo_onnx, export(kind), options).failures == []


def test_mmdeploys_settings_beside_the_file_are_read(export, tmp_path):
    steps = [{"type": "Resize", "keep_ratio": False}, {"type": "Normalize", "mean": [0] * 3, "std": [255] * 3}]
    (tmp_path / "pipeline.json").write_text(json.dumps({"pipeline": {"tasks": [{"transforms": steps}]}}))
    assert_finds_the_shapes(detect(export("mmdeploy"))[0])


def test_a_signature_that_the_first_release_guessed_is_measured(export):
    guess = {"signature": {"labels": "labels", "boxes": "boxes", "scores": "scores", "box_format": "xyxy-pixels"}}
    assert_finds_the_shapes(detect(export("constant sizes", {"detrt.description": json.dumps(guess)}))[0])


def test_a_swap_of_unknown_outputs_leaves_their_scores_to_be_measured(demo_onnx, tmp_path):
    after = with_background("0,0,0, 0,0,1") + "b = Identity (pred_boxes)"
    model = wrapped(demo_onnx, tmp_path / "odd.onnx", "float[N,50,4] logits, float[N,50,4] b", after)
    swapped = detrt.swap(model, tmp_path / "swapped.onnx").output
    assert_finds_the_shapes(
        detect(swapped, scaling="0-1", resize="stretch", outputs={"logits": "logits", "boxes": "b"})[0]
    )


def test_outputs_that_decide_nothing_are_not_read_into():
    rng = np.random.default_rng(0)
    assert readings.find_background(rng.normal(2, 1, (100, 5))) is None
    assert readings.find_layout(0.5 + rng.uniform(0, 0.01, (100, 4)) + np.array([0, 0, 0.02, 0.02])) is None
    assert readings.find_frame(rng.uniform(0, 300, (100, 4)), False, [], (640, 640)) is None
    assert readings.find_columns(rng.uniform(0, 3, (100, 6)), has_labels=False) is None
    assert readings.find_size_order(np.ones((5, 4)), np.full((5, 4), np.nan)) is None
