"""Two settings of the attention that a `.pth` does not store, and the traces that they leave in it."""

import re

from torch.nn.functional import cosine_similarity

from detrt.model.attention import initial_offsets
from detrt.model.upstream_weights import FIRST_LAYER, UpstreamWeights
from detrt.options import Sampling

_OFFSETS = FIRST_LAYER + "cross_attn.sampling_offsets."
_LEAST_SIMILARITY = 0.6
"""After training, the first layers of DEIMv2 Atto and Femto have 0.93 and 0.77."""
_DISCRETE_NAME = re.compile(r"(?<![a-z])dsp(?![a-z])")
"""Upstream's configurations for discrete sampling have this in their names, and so do their folders and releases."""


def find_heads(weights: UpstreamWeights, levels: int) -> int | None:
    """Training starts with each head looking along its own ray, and leaves the offsets' bias close to that pattern."""
    bias = weights.tensors.get(_OFFSETS + "bias")
    if bias is None or len(bias) % (2 * levels):
        return None
    points = len(bias) // (2 * levels)
    similarity = {
        heads: cosine_similarity(bias.float(), initial_offsets(heads, [points // heads] * levels), dim=0).item()
        for heads in range(1, points + 1)
        if points % heads == 0
    }
    return max((h for h in similarity if similarity[h] >= _LEAST_SIMILARITY), key=similarity.__getitem__, default=None)


def find_sampling(weights: UpstreamWeights) -> Sampling | None:
    """Discrete sampling freezes the offsets, so an optimizer that trained the attention has no state for them."""
    if weights.was_trained(FIRST_LAYER + "cross_attn.attention_weights.weight"):
        return "default" if weights.was_trained(_OFFSETS + "weight") else "discrete"
    path = weights.path.absolute()
    return "discrete" if _DISCRETE_NAME.search(f"{path.parent.name}/{path.name}".lower()) else None
