"""A checkpoint in PyTorch as a Polygraphy runner."""

import copy
from collections.abc import Callable
from contextlib import ExitStack

import torch

from detrt.model.checkpoint import OUTPUTS, Checkpoint
from detrt.model.detector import RTDETR
from detrt.parity.runner import DITHER, Runner
from detrt.tensors import Arrays


class TorchRunner(Runner):
    """It has the inputs and outputs of the checkpoint's export."""

    def __init__(self, checkpoint: Checkpoint, *, dithered: bool = False) -> None:
        super().__init__(f"PyTorch {torch.__version__}" + (", dithered" if dithered else ""), checkpoint.inputs)
        self._model, self._dithered = checkpoint.model, dithered

    def load(self, resources: ExitStack) -> Callable[[Arrays], Arrays]:
        model = _dithered(self._model) if self._dithered else self._model

        @torch.no_grad()
        def run(feeds: Arrays) -> Arrays:
            images, *others = (torch.from_numpy(feeds[name]) for name in self.inputs)
            # Convolutions on the CPU are a fifth faster in this layout. Other libraries' models may not allow it.
            images = images.contiguous(memory_format=torch.channels_last) if isinstance(model, RTDETR) else images
            outputs = model(images, *others)
            return {name: outputs[name].numpy() for name in OUTPUTS}

        return run


@torch.no_grad()
def _dithered(model: torch.nn.Module) -> torch.nn.Module:
    """Return a copy in which the weights of convolutions and linear layers are disturbed."""
    model, generator = copy.deepcopy(model), torch.Generator().manual_seed(0)
    for weight in model.parameters():
        if weight.ndim >= 2:
            weight.mul_(1 + (2 * torch.rand(weight.shape, generator=generator) - 1) * DITHER)
    return model
