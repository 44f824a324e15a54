"""The part of each tensor that a rank needs under tensor parallelism."""

import re
from typing import NamedTuple

from feedbench.workloads.weights.safetensors import Tensor

# By a Llama-style name, the dimension that a tensor is divided along. Any other tensor is read whole by each rank.
_DIVIDED = (
    (re.compile(r"(?:^|\.)(?:[qkv]_proj|gate_proj|up_proj|embed_tokens|lm_head)\.(?:weight|bias)$"), 0),
    (re.compile(r"\.(?:o_proj|down_proj)\.weight$"), 1),
)
_OF_KV_HEADS = re.compile(r"\.[kv]_proj\.")


class Slice(NamedTuple):
    """So many stripes of equal length, each a stride after the one before."""

    start: int
    length: int
    stripes: int = 1
    stride: int = 0

    @property
    def size(self) -> int:
        return self.length * self.stripes


class Division(NamedTuple):
    ranks: int = 1
    # With more ranks than the model has KV heads, several ranks have the same one.
    kv_heads: int | None = None

    def dimension(self, name: str, tensor: Tensor) -> int | None:
        """Return the dimension that a tensor is divided along, or None if each rank reads all of it."""
        found = next((dimension for pattern, dimension in _DIVIDED if pattern.search(name)), None)
        return found if found is not None and found < len(tensor.shape) <= 2 and all(tensor.shape) else None

    def slice_of(self, name: str, tensor: Tensor, rank: int) -> Slice:
        """Return a rank's part of a tensor, from the start of its file's data."""
        start, dimension = tensor.data_offsets[0], self.dimension(name, tensor)
        if dimension is None or self.ranks == 1:
            return Slice(start, tensor.size)
        parts = min(self.ranks, self.kv_heads or self.ranks) if _OF_KV_HEADS.search(name) else self.ranks
        part, count = rank % self.ranks * parts // self.ranks, tensor.shape[dimension]
        stripes = tensor.shape[0] if dimension else 1
        stride = tensor.size // stripes
        first, last = (count * each // parts * stride // count for each in (part, part + 1))
        return Slice(start + first, last - first, stripes, stride)
