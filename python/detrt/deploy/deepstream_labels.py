"""The labels file of nvinfer, which has a line for each class id from 0."""

from dataclasses import dataclass

from detrt.conventions import Conventions
from detrt.deploy.deepstream_keys import is_one_line
from detrt.errors import InputError

LABELS = "labels.txt"

_MAX_BYTES = 116
"""deepstream-app copies a label and a tracker's id of up to 11 bytes into 128, without checking their length."""


@dataclass(frozen=True)
class Labels:
    names: list[str]
    """There is one for each id that the engine can give."""
    background: int | None
    """This id means "no object". The engine may give it, with a score of 0."""
    may_lack_ids: bool
    """A model that gives labels may number them as it likes, and without names nothing shows how far they run."""

    def as_text(self) -> str:
        return "".join(f"{name}\n" for name in self.names)

    def gives_way_to(self, edited: str) -> bool:
        """Tell whether these are mere ids, and the text that the user edited has a name for each."""
        are_ids = self.names == [str(number) for number in range(len(self.names))]
        return are_ids and sum(map(bool, edited.splitlines())) == len(self.names)


def labels_of(conventions: Conventions) -> Labels:
    """List a model's classes, from the conventions that it had before it was given DeepStream's form.

    nvinfer skips empty lines, which would shift the later names. So an id without a name stands for itself.
    """
    given, signature, width = conventions.class_names or (), conventions.signature, conventions.class_count or 0
    gives_labels = signature is not None and bool(signature.labels or "label" in (signature.columns or ()))
    may_lack_ids = gives_labels and not given
    background, id_count = None, width
    if conventions.background_class == "first":
        # A model that gives labels may number its classes from 1, and have no column for the background.
        background, id_count = 0, width + 1 if may_lack_ids and width else width
    elif conventions.background_class == "last" and width:
        background = id_count = width - 1
    if not (count := max(len(given), id_count)):
        raise InputError("DeepStream must be told the number of classes, which nothing shows: give --class-names")
    names = [(given[number].strip() if number < len(given) else "") or str(number) for number in range(count)]
    for number, name in enumerate(names):
        if problem := _problem(name):
            raise InputError(
                f"DeepStream cannot take {name[:_MAX_BYTES]!r} as the name of class {number}: {problem}. "
                "Give other names with --class-names"
            )
    return Labels(names, background if background != count else None, may_lack_ids)


def _problem(name: str) -> str | None:
    if not is_one_line(name):
        return "it has a line break, a control character or bytes that are not UTF-8"
    if ";" in name:
        return "nvinfer ends a name at a semicolon"
    return f"it is longer than {_MAX_BYTES} bytes" if len(name.encode()) > _MAX_BYTES else None
