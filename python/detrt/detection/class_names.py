"""Reading class names as people keep them, and fitting them to a model's classes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from detrt.conventions import Conventions
from detrt.errors import InputError, first_line
from detrt.files import GIB, read_settings

MAX_CLASSES = 100_000
_NAME_KEYS = ("names", "id2label", "class_names", "classes", "label_list", "labels")
"""ultralytics, transformers, PaddleDetection and others keep the names under these keys."""
_PLACEHOLDERS = {"", "background", "bg", "n/a", "no object", "no-object", "no_object"}


def is_placeholder(name: str) -> bool:
    """Tell whether a name stands for the background, or for an id that is not in use."""
    return name.casefold().strip("_ ") in _PLACEHOLDERS


def read_class_names(path: Path) -> tuple[str, ...]:
    """Return a name for each id from 0. An id that the file passes over has an empty one."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".json":
            names = names_in(json.loads(read_settings(path, 2 * GIB)))
        elif suffix in (".yaml", ".yml"):
            # This loader leaves every value as text, so a class called "no" or "007" keeps its name.
            names = names_in(yaml.load(read_settings(path), yaml.BaseLoader))
        else:
            names = _lines(read_settings(path))
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{path} does not hold class names: {first_line(error)}") from error
    if not any(names):
        raise InputError(f"{path} does not hold class names: it lists none")
    return names


def _lines(text: str) -> tuple[str, ...]:
    lines = tuple(line.strip() for line in text.strip().splitlines())
    if not all(lines):
        raise ValueError("it must have one class name on each line, with no blank lines between them")
    if lines and (lines[0].startswith(("[", "{")) or any(line.startswith("names:") for line in lines)):
        raise ValueError("it looks like JSON or YAML, so its name must end in .json or .yaml")
    return lines


def names_in(document: Any) -> tuple[str, ...]:
    """Find the names in a list, a map between ids and names, a data set's settings, or COCO annotations."""
    if isinstance(document, list):
        is_categories = document and isinstance(document[0], dict)
        return _categories(document, None) if is_categories else _by_id(list(enumerate(document)))
    if not isinstance(document, dict):
        raise ValueError("it is neither a list nor a map")
    if isinstance(document.get("categories"), list):
        return _categories(document["categories"], document.get("annotations"))
    if key := next((key for key in _NAME_KEYS if isinstance(document.get(key), list | dict)), None):
        return names_in(document[key])
    if all(str(key).isdecimal() for key in document):
        return _by_id([(int(key), name) for key, name in document.items()])
    if all(str(value).isdecimal() for value in document.values()):
        return _by_id([(int(number), name) for name, number in document.items()])
    raise ValueError(f"it maps no ids to names, and has none of the keys categories, {', '.join(_NAME_KEYS)}")


def _categories(categories: list[Any], annotations: Any) -> tuple[str, ...]:
    try:
        used = {annotation["category_id"] for annotation in annotations or ()}
        parents = {category.get("supercategory") for category in categories if category["id"] != 0}
        # Roboflow puts an empty parent of all categories first, which is no class.
        is_parent = [c["id"] == 0 and 0 not in used and c["name"] in parents for c in categories]
        return _by_id([(int(c["id"]), "" if no else c["name"]) for c, no in zip(categories, is_parent, strict=True)])
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("its categories or annotations are not COCO's") from error


def _by_id(entries: Sequence[tuple[int, Any]]) -> tuple[str, ...]:
    if not all(isinstance(name, str | int) for _, name in entries):
        raise ValueError("a name in it is not text")
    names = {number: str(name).strip() for number, name in entries}
    if len(names) < len(entries) or not all(0 <= number < MAX_CLASSES for number in names):
        raise ValueError(f"its ids must differ, and lie between 0 and {MAX_CLASSES}")
    return tuple(names.get(number, "") for number in range(max(names, default=-1) + 1))


def fit_class_names(names: tuple[str, ...], conventions: Conventions) -> tuple[str, ...]:
    """Return a name for each of the model's class ids.

    A list may have entries for a background that the model lacks, or none for a spare class that it has. If that can
    be mended in more than one way, it is an error.
    """
    count, background = conventions.class_count, conventions.background_class
    real = tuple(name for name in names if not is_placeholder(name))
    if background == "first" and not is_placeholder(names[0]) and count != len(names):
        names = ("", *names)
    if count is None:
        if is_placeholder(names[0]) and conventions.background is None:
            raise InputError(
                "the class names leave the id 0 to the background, and the model does not say whether it has one: "
                "give --background first if its classes are numbered as in the list, or else --background none"
            )
        return real if is_placeholder(names[0]) and background != "first" else names

    classes, own = count - (background == "last"), conventions.class_names or ()
    # The model's own names show which ids are in use.
    if own and len(real) == sum(not is_placeholder(name) for name in own) and background != "first":
        remaining = iter(real)
        return tuple(name if is_placeholder(name) else next(remaining) for name in own)
    if not (conventions.has_unplaced_spare and len(real) == count - 1):
        if len(names) == classes or (background == "first" and len(names) == count + 1):  # Labels may start at 1.
            return names
        if len(real) == classes:
            return real
        if len(names) == count or (len(names) == count - 1 and is_placeholder(names[0])):
            return names
    advice = ": if one is spare, give --background first or last" if len(real) == classes - 1 else ""
    raise InputError(f"{len(real)} class names were given for a model with {classes} classes{advice}")
