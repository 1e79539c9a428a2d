"""Writing results so that a failure leaves earlier files as they were."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from detrt.errors import InputError


@contextmanager
def staged(outputs: Sequence[Path], inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A scratch folder, from which files named as the `outputs` take their places if the block succeeds.

    The outputs share one folder. None of them may be one of the `inputs`.
    """
    existing_inputs = [path for path in inputs if os.path.exists(path)]  # noqa: PTH110 (Path raises on long names)
    folder = outputs[0].parent
    try:
        for output in outputs:
            if output.exists() and not output.is_file():
                raise InputError(f"{output} exists and is not a plain file: name a file to write")
            if output.exists() and any(output.samefile(path) for path in existing_inputs):
                raise InputError(f"{output} is an input and would be overwritten: name another output")
        folder.mkdir(parents=True, exist_ok=True)
        scratch = TemporaryDirectory(prefix=".detrt-", dir=folder)
    except OSError as error:
        raise InputError(f"cannot write {outputs[0]}: {error.strerror}") from error
    with scratch as name:
        yield Path(name)
        for output in outputs:
            (Path(name) / output.name).replace(output)
