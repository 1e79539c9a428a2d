"""Writing results in a scratch folder, from which they take their places only once all are whole."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from detrt.errors import InputError, MachineError
from detrt.files.full_disk import writing
from detrt.files.renames import Rename, rename_all
from detrt.files.scratch import scratch_folder, tidy


@dataclass
class _Waiting:
    """The files that have been written inside `together`, and the scratch folders that hold them."""

    renames: list[Rename] = field(default_factory=list)
    folders: ExitStack = field(default_factory=ExitStack)


_waiting: ContextVar[_Waiting | None] = ContextVar("waiting", default=None)


@contextmanager
def staged(outputs: Sequence[Path], inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a scratch folder, from which files named as the `outputs` take their places if the block succeeds.

    The outputs share one folder, and none may be one of the `inputs`. The last describes the others, so it is never
    left beside another run's.
    """
    folder = outputs[0].parent
    with ExitStack() as cleanup, writing(outputs[0]):
        try:
            with writing(outputs[0]):
                _check_outputs(outputs, inputs)
                folder.mkdir(parents=True, exist_ok=True)
                drafts = cleanup.enter_context(scratch_folder(folder))
        except FileExistsError as error:
            raise InputError(f"cannot write {outputs[0]}: {error.filename} is not a folder") from error
        except OSError as error:
            raise InputError(f"cannot write {outputs[0]}: {error.strerror}") from error
        yield drafts
        last = outputs[-1] if len(outputs) > 1 else None
        renames = [Rename(drafts / path.name, folder.resolve() / path.name, path == last) for path in outputs]
        for rename in renames:
            with rename.draft.open("rb") as file:
                os.fsync(file.fileno())  # Some file systems report a full disk only now.
        if waiting := _waiting.get():
            waiting.renames += renames
            waiting.folders.push(cleanup.pop_all())
        else:
            _put_in_place(renames)


@contextmanager
def together() -> Iterator[None]:
    """Hold back what `staged` writes in this block, in whichever folders, and put it all in place if that succeeds."""
    waiting = _Waiting()
    with waiting.folders:
        token = _waiting.set(waiting)
        try:
            yield
        finally:
            _waiting.reset(token)
        _put_in_place(waiting.renames)


def _check_outputs(outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    existing_inputs = [path for path in inputs if os.path.exists(path)]  # noqa: PTH110 (Path raises on long names)
    for output in outputs:
        if output.exists() and not output.is_file():
            raise InputError(f"{output} exists and is not a plain file: name a file to write")
        if output.exists() and any(output.samefile(path) for path in existing_inputs):
            raise InputError(f"{output} is an input and would be overwritten: name another output")


def _put_in_place(renames: Sequence[Rename]) -> None:
    if len(renames) > 1:  # Another run may have been killed among its renames while this one worked.
        for folder in {rename.target.parent for rename in renames}:
            tidy(folder)
    try:
        rename_all(renames)
    except OSError as error:
        involved = {str(error.filename), str(error.filename2)}
        failed = next((rename for rename in renames if str(rename.target) in involved), renames[0])
        raise MachineError(f"cannot write {failed.target}: {error.strerror}") from error


def free_backup_name(path: Path) -> Path:
    """Return the first `NAME.N.bak` beside a file that nothing has yet."""
    return next(name for number in count(1) if not os.path.lexists(name := Path(f"{path}.{number}.bak")))
