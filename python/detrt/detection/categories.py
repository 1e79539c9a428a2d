"""Which category of a data set each class of a model stands for."""

from collections.abc import Sequence

from detrt.detection.annotations import Truth
from detrt.errors import InputError
from detrt.options import ClassMatch

_COCO = (80, 90)
"""COCO's count of categories, and its highest id."""


def match_classes(
    names: Sequence[str] | None, count: int | None, truth: Truth, how: ClassMatch | None
) -> tuple[ClassMatch, dict[int, int]]:
    """The rule, and a category id for each class id. Without `how`, it takes the one rule that fits."""
    ids = sorted(truth.categories)
    used = set(truth.objects[:, 1].astype(int).tolist())
    # An empty parent category may share its name with a real one.
    by_name = {truth.categories[i].strip().casefold(): i for i in sorted(ids, key=used.__contains__)}
    folded = [name.strip().casefold() for name in names or ()]
    named = {number: by_name[name] for number, name in enumerate(folded) if name in by_name}
    rules: dict[ClassMatch, dict[int, int]] = {"name": named, "order": dict(enumerate(ids)), "id": {i: i for i in ids}}
    if how == "name" and not named:
        raise InputError("no class of the model has the name of a category: give the names with --class-names")
    if how:
        return how, rules[how]
    if named and (len(named) == len(folded) or used <= set(named.values())):
        return "name", named

    fits: dict[ClassMatch, bool] = {
        "order": count in (None, len(ids)),
        "id": max(used) < count if count else (len(ids), ids[-1]) != _COCO,
    }
    fitting = [rule for rule, fit in fits.items() if fit and named.items() <= rules[rule].items()]
    if len(fitting) == 1 or (fitting and rules["order"] == rules["id"]):
        return fitting[0], rules[fitting[0]]
    raise InputError(
        f"the model's {f'{count} ' if count else ''}classes could stand for the {len(ids)} categories (ids {ids[0]} to "
        f"{ids[-1]}) in more than one way, or in none. Give their names with --class-names, or choose --match order "
        "(class N is the Nth category), --match id (class N is the category with the id N) or --match name"
    )
