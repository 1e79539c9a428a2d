"""Which category of a data set each class of a model stands for."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from detrt.conventions import Conventions
from detrt.detection.annotations import Truth
from detrt.detection.class_names import is_placeholder
from detrt.errors import InputError
from detrt.options import ClassMatch

_COCO = (80, 90)
"""COCO's count of categories, and its highest id."""
_NUMBERED = re.compile(r"(label|class|category)?[ _]?\d+")
"""Libraries give such names to classes that have none."""
_CHOICES = (
    "Give the right names with --class-names, or choose --match order (class N is the Nth category), "
    "--match id (class N is the category with the id N) or --match name"
)


def match_classes(
    conventions: Conventions, count: int | None, truth: Truth, how: ClassMatch | None
) -> tuple[ClassMatch, dict[int, int]]:
    """The rule, and a category id for each class id. Without `how`, it takes the one rule that fits."""
    used = set(truth.objects[:, 1].astype(int).tolist())
    parent = 0 if _begins_with_a_parent(truth, used, count) else None
    categories = {number: name for number, name in sorted(truth.categories.items()) if number != parent}
    ids, by_name = list(categories), {_folded(name): number for number, name in categories.items()}
    own = {number: _folded(name) for number, name in enumerate(conventions.class_names or ())}
    named = {number: by_name[name] for number, name in own.items() if name in by_name}
    rules: dict[ClassMatch, dict[int, int]] = {
        "name": named,
        "order": dict(enumerate(ids)),
        "id": {i: i for i in ids},
    }
    if how in (None, "name"):
        _refuse_twins(list(categories.values()))
    if how == "name" and not named:
        raise InputError("no class of the model has the name of a category: give the names with --class-names")
    if how:
        return how, rules[how]
    meaningful = [name for name in own.values() if not (is_placeholder(name) or _NUMBERED.fullmatch(name))]
    if named and (len(named) >= len(meaningful) > 0 or used <= set(named.values())):
        return "name", named
    if 2 * len(named) < min(len(meaningful), sum(not _NUMBERED.fullmatch(name) for name in by_name)):
        ours, theirs = _unmatched(meaningful, by_name), _unmatched(list(by_name), meaningful)
        raise InputError(f"the model's class names ({ours}) contradict the annotations' ({theirs}). {_CHOICES}")

    has_spare = count == len(ids) + 1 and (parent is not None or conventions.has_unplaced_spare)
    has_spare &= conventions.background != "first"
    fits: dict[ClassMatch, bool] = {
        "order": count in (None, len(ids)) or has_spare,
        "id": max(used) < count if count else (len(ids), ids[-1]) != _COCO,
    }
    fitting = [rule for rule, fit in fits.items() if fit and named.items() <= rules[rule].items()]
    if len(fitting) == 1 or (fitting and rules["order"] == rules["id"]):
        return fitting[0], rules[fitting[0]]
    raise InputError(
        f"the model's {f'{count} ' if count else ''}classes could stand for the {len(ids)} categories (ids {ids[0]} to "
        f"{ids[-1]}) in more than one way, or in none. {_CHOICES}"
    )


def _begins_with_a_parent(truth: Truth, used: Collection[int], count: int | None) -> bool:
    """Roboflow's files begin with a category 0 that has no objects, and stands for the whole data set."""
    if 0 not in truth.categories or 0 in used:
        return False
    name, others = truth.categories[0], [_folded(name) for number, name in truth.categories.items() if number]
    return name in truth.parents or _folded(name) in others or count != len(truth.categories)


def _folded(name: str) -> str:
    return name.strip().casefold()


def _unmatched(names: Sequence[str], others: Collection[str]) -> str:
    return ", ".join([name for name in names if name not in others][:3])


def _refuse_twins(names: Sequence[str]) -> None:
    counts = Counter(map(_folded, names))
    if twins := [repr(name) for name in names if counts[_folded(name)] > 1]:
        raise InputError(
            f"the categories {', '.join(twins)} have one name, or differ only in letter case: merge or rename them, "
            "or choose --match order or --match id"
        )
