"""`detrt parity`. Checking an engine against saved data imports no onnx, so all else is imported where it is used."""

import filecmp
import os
from dataclasses import replace
from pathlib import Path

from detrt.errors import InputError, out_of_memory_is_named
from detrt.files import staged, tidy
from detrt.options import ModelOptions, ParityOptions, validated
from detrt.parity import reference_file
from detrt.parity.check import Standard, check
from detrt.parity.results import Check
from detrt.progress import Progress, silent
from detrt.sources.candidates import open_candidate, read_on_its_own_terms
from detrt.sources.conventions import with_options
from detrt.sources.names import Model, is_onnx


@out_of_memory_is_named
def check_parity(
    original: Model,
    candidate: str | os.PathLike[str],
    options: ParityOptions | None = None,
    progress: Progress = silent,
) -> Check:
    """Compare an ONNX file or an engine with a model, or with reference data that `build` saved."""
    options, path = validated(options, ParityOptions), Path(candidate)
    if options.save and options.save.suffix != ".npz":
        raise InputError(f"{options.save}: the name of reference data must end in .npz")
    tidy(path.parent)  # A kept graph and its reference data must be of one build.
    opened = open_candidate(path, options, progress)
    if is_saved := Path(original).suffix.lower() == ".npz":
        if options.model.without_outputs() != ModelOptions():
            raise InputError(
                f"{original} describes its own model: only the options that describe the candidate's outputs apply"
            )
        standard = Standard(reference_file.load(Path(original), options.check), max_loss=options.check.max_loss)
        sources = [Path(original)]
    else:
        from detrt.sources.original import open_original_of

        source = open_original_of(opened, original, options, progress)
        if is_onnx(original) and filecmp.cmp(original, path, shallow=False) and _same_weights(source.files, path):
            raise InputError(f"{path} is the same model as {original}, and a model cannot be its own original")
        frames = opened.conventions.frames if opened.conventions else None
        standard, sources = source.standard(options.check, progress, frames=frames), source.files
    expected = standard.reference
    subject, stored = read_on_its_own_terms(opened, path, expected, options)
    if stored:
        # An option may have corrected a convention since the reference data was recorded.
        expected.require_conventions(stored, ("unknown", "option") if is_saved else ("unknown",))
    described = expected
    if not is_onnx(original):  # The options describe an ONNX original's outputs, and otherwise the candidate's.
        conventions = with_options(
            expected.conventions, replace(options.model, class_names=None), subject.runner.inputs
        )
        described = replace(expected, conventions=conventions)
    result = check(replace(standard, reference=described), subject, progress)
    if options.save and result.passed:
        inputs = [path, *sources, *filter(None, [options.check.annotations])]
        with staged([options.save], inputs) as folder:
            reference_file.save(expected, folder / options.save.name)
    return result


def _same_weights(original_files: list[Path], candidate: Path) -> bool:
    """Two ONNX files of the same bytes name the same external weights, but each finds them in its own folder."""
    first, *weights = original_files
    others = (candidate.parent / os.path.relpath(file, first.parent) for file in weights)
    return all(filecmp.cmp(ours, theirs, shallow=False) for ours, theirs in zip(weights, others, strict=True))
