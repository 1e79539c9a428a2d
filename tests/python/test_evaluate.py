"""`detrt eval`."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster

from detrt import DetectOptions, Detector, InputError
from detrt.conventions import Conventions
from detrt.detection.annotations import Truth
from detrt.detection.categories import match_classes
from detrt.detection.scenes import CLASS_NAMES, draw_scene
from detrt.detection.scoring import score
from signature_models import with_signature

IDS = (7, 2, 90)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Category ids with gaps and in another order than the classes, crowds, a wrong box and an image with none."""
    folder, rng = tmp_path_factory.mktemp("coco"), np.random.default_rng(3)
    images, annotations = [], []
    for number in range(12):
        scene, image_id = draw_scene(rng), 500 - 9 * number
        scene.image.save(folder / f"{number}.png")
        images.append(
            {"id": image_id, "file_name": f"{number}.png", "width": scene.image.width, "height": scene.image.height}
        )
        for class_id, (left, top, right, bottom) in zip(scene.class_id, scene.xyxy.tolist(), strict=True):
            box, index = [left + 20 * (number == 3), top, right - left, bottom - top], len(annotations) + 1
            annotation = {"id": index, "image_id": image_id, "category_id": IDS[class_id], "bbox": box}
            annotations += [annotation | {"area": box[2] * box[3], "iscrowd": int(index % 7 == 0)}] if number else []
    categories = [{"id": i, "name": name} for i, name in zip((*IDS, 4), (*CLASS_NAMES, "unseen"), strict=True)]
    return folder, {"images": images, "annotations": annotations, "categories": categories}


@pytest.fixture
def evaluate(command, data):
    def run(*arguments, change=lambda coco: None):
        coco = json.loads(json.dumps(data[1]))
        text = change(coco)
        Path("coco.json").write_text(text if isinstance(text, str) else json.dumps(coco), encoding="utf-8-sig")
        return command("eval", *arguments, "--annotations", "coco.json", "--images", data[0])

    return run


def test_the_scores_are_those_of_one_whole_coco_evaluation(evaluate, data, demo_onnx):
    folder, coco = data
    results = Detector(demo_onnx, DetectOptions(threshold=0))([folder / image["file_name"] for image in coco["images"]])
    found = [
        {"image_id": image["id"], "category_id": IDS[c], "score": s, "bbox": [b[0], b[1], b[2] - b[0], b[3] - b[1]]}
        for image, boxes in zip(coco["images"], results, strict=True)
        for b, s, c in zip(boxes.xyxy.tolist(), boxes.confidence.tolist(), boxes.class_id, strict=True)
    ]
    truth = COCO(json.loads(json.dumps(coco)))
    whole = COCOeval_faster(truth, truth.loadRes(found), "bbox")
    whole.run()

    def as_other_tools_write(coco):
        for entry in coco["annotations"]:
            entry |= {"id": 0, "image_id": str(entry["image_id"])}
            del entry["area"]

    result = evaluate(demo_onnx, "--batch", 5, change=as_other_tools_write)
    (scored,) = result.json["models"]
    assert (result.status, scored["match"], result.json["difference"]) == (0, "name", None)
    assert list(scored["metrics"].values()) == pytest.approx(whole.stats[:12].tolist(), abs=1e-6)
    assert 0.5 < scored["metrics"]["AP"] < 0.95
    assert scored["by_category"].keys() == set(CLASS_NAMES)


def test_two_models_give_their_difference(evaluate, demo_onnx, tmp_path):
    other = with_signature(demo_onnx, "upstream", tmp_path / "other.onnx")
    assert "--match order" in evaluate(demo_onnx, other).json["error"]
    Path("names.txt").write_text("\n".join(CLASS_NAMES))
    result = evaluate(demo_onnx, other, "--class-names", "names.txt")
    first, second = (scored["metrics"] for scored in result.json["models"])
    assert result.json["difference"] == pytest.approx({name: second[name] - first[name] for name in first})
    assert abs(result.json["difference"]["AP"]) < 0.05
    assert "difference" in result.text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda coco: "{", "Invalid JSON"),
        (lambda coco: "[]", "the file: Input should be an object"),
        (lambda coco: coco.pop("categories"), "categories: Field required"),
        (lambda coco: coco["annotations"][2].update(bbox=[1, 2, 3]), "annotations.2.bbox.3"),
        (lambda coco: coco["annotations"][2].update(bbox=[1, 2, -3, 4]), "annotations.2.bbox.2"),
        (lambda coco: coco["annotations"][2].update(bbox=[float("nan"), 2, 3, 4]), "annotations.2.bbox.0"),
        (lambda coco: coco["annotations"][1].update(image_id=1), "annotations.1: no image has the id 1"),
        (lambda coco: coco["annotations"][1].update(category_id=1), "no category has the id 1"),
        (lambda coco: coco["images"].append(coco["images"][0]), "2 images have the id 500"),
        (lambda coco: coco["annotations"].clear(), "no objects"),
        (lambda coco: coco["images"][11].update(file_name="lost.png"), "lost.png"),
        (lambda coco: coco["images"][4].update(width=9), "annotated as 9x"),
    ],
)
def test_bad_data_is_named_before_the_model_is_opened(evaluate, change, cause):
    result = evaluate("never-opened.onnx", change=change)
    assert result.status == 2
    assert cause in result.json["error"]


def test_a_missing_scorer_is_named_with_its_fix(evaluate, monkeypatch):
    monkeypatch.setitem(sys.modules, "faster_coco_eval", None)
    result = evaluate("demo")
    assert (result.status, "pip install faster-coco-eval" in result.json["error"]) == (3, True)


def truth_of(categories, used=None):
    return Truth(categories, np.array([[0, i, 0, 0, 5, 5, 25, 0] for i in used or categories], float))


COCO_LIKE = {i: f"name {i}" for i in [*range(1, 80), 90]}


@pytest.mark.parametrize(
    ("names", "count", "truth", "rule", "last"),
    [
        (None, 80, truth_of(COCO_LIKE), "order", (79, 90)),
        (None, None, truth_of(COCO_LIKE), "order", (79, 90)),
        (["motorbike", *list(COCO_LIKE.values())[1:]], 80, truth_of(COCO_LIKE), "order", (79, 90)),
        (None, 91, truth_of(COCO_LIKE), "id", (90, 90)),
        (["a", "b", "C"], 3, truth_of({5: "c"}), "name", (2, 5)),
        (["a"], 1, truth_of({0: "a", 1: "a"}, used=[1]), "name", (0, 1)),
        (None, None, truth_of({0: "a", 1: "b"}), "order", (1, 1)),
    ],
)
def test_classes_meet_their_categories(names, count, truth, rule, last):
    chosen, categories = match_classes(Conventions(class_names=names), count, truth, None)
    assert (chosen, categories[last[0]]) == (rule, last[1])


@pytest.mark.parametrize(("names", "count"), [(None, None), (None, 1), (["b", "x"], 2)])
def test_an_uncertain_match_is_refused(names, count):
    with pytest.raises(InputError, match="--match"):
        match_classes(Conventions(class_names=names), count, truth_of({1: "a", 2: "b"}), None)


def test_finding_nothing_scores_zero():
    metrics = score(truth_of({1: "a"}), np.empty((0, 7))).metrics
    assert (metrics["AP"], metrics["AP_small"], metrics["AP_large"]) == (0, 0, None)
