"""Class names as people keep them, and their match with a data set's categories."""

import json

import numpy as np
import pytest

from benchmarks.scenes import annotated_scenes
from detrt import InputError
from detrt.conventions import Conventions
from detrt.detection.annotations import Truth
from detrt.detection.categories import match_classes
from detrt.detection.class_names import fit_class_names, read_class_names
from detrt.detection.evaluation import open_dataset
from detrt.detection.signatures import FAMILIES
from detrt.progress import silent

RFDETR = FAMILIES["rfdetr"]
NAMES = ("no", "007", "traffic light")
ROBOFLOW = {
    "categories": [{"id": 0, "name": "things", "supercategory": "none"}]
    + [{"id": number, "name": name, "supercategory": "things"} for number, name in enumerate(NAMES, 1)],
    "annotations": [{"category_id": 2}],
}
FILES = {
    "lines.txt": "\ufeffno \r\n007\r\ntraffic light\r\n\r\n",
    "background.names": "__background__\nno\n007\ntraffic light",
    "background last.txt": "no\n007\ntraffic light\nBackground",
    "data.yaml": "path: ../data  # A comment.\nnc: 3\nnames: [no, 007, traffic light]",
    "map.YML": "names:\n  2: traffic light\n  0: no\n  1: 007",
    "list.yaml": "- no\n- 007\n- traffic light",
    "list.json": json.dumps(NAMES),
    "from one.json": json.dumps(dict(enumerate(NAMES, 1))),
    "label2id.json": json.dumps({"traffic light": 2, "no": 0, "007": 1}),
    "config.json": json.dumps({"model_type": "rt_detr", "id2label": dict(enumerate(NAMES))}),
    "gaps.json": json.dumps({"categories": [{"id": 7 * n + 1, "name": name} for n, name in enumerate(NAMES)]}),
    "roboflow.json": json.dumps(ROBOFLOW),
}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_gives_the_same_names(tmp_path, name):
    (tmp_path / name).write_text(FILES[name], encoding="utf-8", newline="")
    assert fit_class_names(read_class_names(tmp_path / name), Conventions(class_count=3)) == NAMES


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("data.txt", "nc: 2\nnames: [a, b]", "looks like JSON or YAML"),
        ("cut.json", '["a", "b', "Unterminated"),
        ("other.yaml", "path: here", "none of the keys"),
        ("nested.json", '[["a"]]', "not text"),
        ("far.json", '{"99999999999": "a"}', "ids must"),
        ("empty.txt", "", "lists none"),
    ],
)
def test_a_file_without_names_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_class_names(tmp_path / name)


@pytest.mark.parametrize(
    ("names", "conventions", "expected"),
    [
        (("", "a", "b"), Conventions(class_count=3), ("", "a", "b")),
        (("", "a", "b"), Conventions(class_count=3, scores="softmax"), ("a", "b")),
        (("a", "b"), Conventions(class_count=3, background="first"), ("", "a", "b")),
        (("a", "b"), Conventions(class_count=3, background="last"), ("a", "b")),
        (("a", "b"), Conventions(class_count=4, class_names=("", "x", "", "y")), ("", "a", "", "b")),
        (("", "a", "b"), Conventions(class_count=3, class_names=("x", "y"), signature=RFDETR), ("a", "b")),
        (("", "a", "b"), Conventions(class_count=3, signature=RFDETR), "--background first or last"),
        (("", "a", "b"), Conventions(class_count=2, background="first"), ("", "a", "b")),
        (("bg", "a"), Conventions(background="none"), ("a",)),
        (("a", "b"), Conventions(class_count=3), "--background first or last"),
        (("bg", "a"), Conventions(), "--background first"),
        (("a", "b"), Conventions(class_count=80), "2 class names .* 80 classes"),
    ],
)
def test_a_background_or_a_spare_class_is_placed_or_asked_for(names, conventions, expected):
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            fit_class_names(names, conventions)
    else:
        assert fit_class_names(names, conventions) == expected


def truth(categories, used, parents=()):
    return Truth(categories, np.array([[0, number, 0, 0, 1, 1, 1, 0] for number in used], float), frozenset(parents))


ROBOFLOWS = truth({0: "pets", 1: "cat", 2: "dog"}, [1, 2], ["pets"])


@pytest.mark.parametrize(
    ("names", "count", "annotations", "expected"),
    [
        (None, 2, ROBOFLOWS, {0: 1, 1: 2}),
        (("cat", "dog"), 3, ROBOFLOWS, {0: 1, 1: 2}),
        (("", "cat", "dog"), 3, ROBOFLOWS, {1: 1, 2: 2}),
        (("cat",), 1, truth({0: "cat", 1: "cat"}, [1], ["cat"]), {0: 1}),
        (None, 3, truth({0: "ant", 1: "cat", 2: "dog"}, [1, 2]), {0: 0, 1: 1, 2: 2}),
        (("LABEL_0", "LABEL_1"), 2, truth({1: "cat", 2: "dog"}, [1, 2]), {0: 1, 1: 2}),
        (None, 3, ROBOFLOWS, "more than one way"),
        (("car", "bus"), 2, ROBOFLOWS, r"names \(car, bus\) contradict the annotations' \(cat, dog\)"),
        (("cat", "dog"), 2, truth({1: "cat", 2: "dog", 3: "Dog"}, [1, 2, 3]), "differ only in letter case"),
    ],
)
def test_classes_match_their_categories_or_the_cause_is_named(names, count, annotations, expected):
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            match_classes(Conventions(class_names=names), count, annotations, None)
    else:
        assert match_classes(Conventions(class_names=names), count, annotations, None)[1] == expected


def test_rfdetrs_spare_logit_is_not_guessed_at():
    conventions = Conventions(signature=RFDETR)
    with pytest.raises(InputError, match="more than one way"):
        match_classes(conventions, 3, truth({1: "cat", 2: "dog"}, [1, 2]), None)
    assert match_classes(conventions, 3, ROBOFLOWS, "order")[1] == {0: 1, 1: 2}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y, w, h: [x / 256, y / 256, w / 256, h / 256], "normalized"),
        (lambda x, y, w, h: [x, y, x + w, y + h], "two corners"),
        (lambda *box: [2 * side for side in box], "far past their image"),
    ],
)
def test_boxes_that_cannot_be_cocos_are_refused(tmp_path, change, cause):
    path = annotated_scenes(tmp_path, 4)
    assert len(open_dataset(path, tmp_path, silent).files) == 4
    stored = json.loads(path.read_text())
    for annotation in stored["annotations"]:
        annotation["bbox"] = change(*annotation["bbox"])
    path.write_text(json.dumps(stored))
    with pytest.raises(InputError, match=cause):
        open_dataset(path, tmp_path, silent)
