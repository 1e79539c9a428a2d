"""Finding RT-DETR's weights in a checkpoint, whichever trainer and wrappers saved them."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from detrt.errors import InputError
from detrt.model.other_projects import PADDLE, RT_DETR, needs_own_code, project_of
from detrt.model.pickles import load_pickled

FIRST_LAYER = "decoder.decoder.layers.0."

_MARK = FIRST_LAYER + "cross_attn.sampling_offsets.weight"
"""Every RT-DETR has this weight, so whatever comes before it in a name is a wrapper's prefix."""
_INNER_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
"""torch.compile, FSDP and activation checkpointing add these, also to single parts of a model."""
_TRAINING_ONLY = re.compile(r"(criterion|loss\w*|optimizer\w*|post_?processor)\.")
_AVERAGED = re.compile(r"(?<![a-z])ema(?![a-z])|Ema(?![a-z])|EMA")
_MAX_NESTING = 6


class UpstreamWeights:
    """These are one model's tensors, under upstream's names."""

    def __init__(self, path: Path) -> None:
        if path.suffix == ".pdparams":
            raise needs_own_code(path, PADDLE)
        content, skipped = load_pickled(path)
        everything = {_INNER_WRAPPERS.sub("", name): tensor for name, tensor in _tensors(content, "", set())}
        has_decoder = any(name.endswith(_MARK) for name in everything)
        # A trainer's objects say nothing about weights that are stored beside them.
        project = project_of(everything) or project_of(skipped)
        if project and (project is not RT_DETR or not has_decoder):
            raise needs_own_code(path, project)
        if not has_decoder:
            advice = "Export it to ONNX with its own project, and pass that file"
            if skipped:
                advice += (
                    f". It has objects such as {skipped[0]}, and detrt runs no code from a file; "
                    "if it is a whole pickled RT-DETR, save its state_dict"
                )
            raise InputError(f"{path} holds no weights of an RT-DETR decoder. {advice}")
        self.path, self.tensors = path, _choose_model(everything, path)
        if "backbone.conv1.conv1_3.conv.weight" not in self.tensors or not self.count("backbone.res_layers"):
            raise needs_own_code(path, RT_DETR, ", since its backbone is not the PResNet of R18 to R101")
        date = content.get("date")
        self.date = date if isinstance(date, str) else None
        """Upstream's trainer stores when it saved the file, in ISO format."""
        self._optimized_shapes = {tensor.shape for _, tensor in _tensors(_optimizer_states(content), "", set())}

    def was_trained(self, name: str) -> bool:
        """Tell whether the file has an optimizer with state for a weight of this one's shape. It stores no names."""
        return name in self.tensors and self.tensors[name].shape in self._optimized_shapes

    def side(self, name: str, axis: int = 0) -> int:
        if name not in self.tensors:
            raise InputError(f"{self.path}: weights missing: {name}")
        return self.tensors[name].shape[axis]

    def count(self, prefix: str) -> int:
        """The length of a module list."""
        found = (re.match(re.escape(prefix) + r"\.(\d+)\.", name) for name in self.tensors)
        return len({number[1] for number in found if number})


def _tensors(stored: Any, name: str, seen: set[int], depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors in nested dictionaries, with the keys that lead to each joined by dots."""
    if isinstance(stored, Tensor):
        yield name, stored
    elif isinstance(stored, Mapping) and id(stored) not in seen and depth < _MAX_NESTING:
        seen.add(id(stored))
        for key, value in stored.items():
            if isinstance(key, str):
                yield from _tensors(value, f"{name}.{key}" if name else key, seen, depth + 1)


def _optimizer_states(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return what upstream's trainer stored for each weight that its optimizer has changed."""
    optimizer = content.get("optimizer")
    states = optimizer.get("state") if isinstance(optimizer, Mapping) else None
    return {str(number): state for number, state in states.items()} if isinstance(states, Mapping) else {}


def _choose_model(everything: Mapping[str, Tensor], path: Path) -> dict[str, Tensor]:
    """Prefer averaged weights, and then those that Lightning itself would load."""

    def rank(prefix: str) -> tuple[bool, bool]:
        return bool(_AVERAGED.search(prefix)), prefix.startswith("state_dict.")

    prefixes = [name.removesuffix(_MARK) for name in everything if name.endswith(_MARK)]
    best = max(prefixes, key=rank)
    rivals = [prefix for prefix in prefixes if rank(prefix) == rank(best) and prefix != best]
    if any(not torch.equal(everything[prefix + _MARK], everything[best + _MARK]) for prefix in rivals):
        listed = " and ".join(repr(prefix) for prefix in (best, *rivals))
        raise InputError(f"{path} holds several models, under {listed}: save the state_dict of the one that you want")
    inner = tuple(prefix for prefix in prefixes if prefix != best and prefix.startswith(best))
    names = {name.removeprefix(best): name for name in everything if name.startswith(best)}
    return {
        short: everything[name]
        for short, name in names.items()
        if not name.startswith(inner) and not _TRAINING_ONLY.match(short)
    }
