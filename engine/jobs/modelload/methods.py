"""The ways in which real loaders read, and the flags that select them."""

from typing import NamedTuple

from feedbench.workloads.units import MIB


class Method(NamedTuple):
    vllm: str
    sglang: str
    # What else there is to know on a file system.
    note: str = ""


_BUFFERED_STREAMER = (
    "Each rank reads the whole model. From streamer 0.17 on, set RUNAI_STREAMER_FS_STRATEGY=sync_buffered."
)
_DIRECT_STREAMER = "The ranks read the model once between them. From 0.17 on, the Run:ai streamer uses direct I/O too."


METHODS = {
    "mmap": Method("--safetensors-load-strategy lazy", "the default"),
    "prefetch": Method("--safetensors-load-strategy prefetch", "--weight-loader-prefetch-checkpoints"),
    "read": Method("--safetensors-load-strategy eager", "--weight-loader-disable-mmap"),
    "parallel": Method("--load-format runai_streamer", "--load-format runai_streamer", _BUFFERED_STREAMER),
    "direct": Method("--load-format instanttensor", "--load-format fastsafetensors", _DIRECT_STREAMER),
}
# vLLM's threads for prefetching.
PREFETCH_LANES = 8
# The Run:ai streamer's threads on a file system.
STREAM_LANES = 16
# The streamer's buffer holds the whole model, up to this.
STREAM_MEMORY_BYTES = 40 * 10**9


def lanes_of(direct: bool, mounted: bool) -> tuple[int, int]:
    """Return how many requests a rank has in flight, and their size. Direct ones are as large as its memory allows."""
    return (STREAM_LANES, 4 * MIB if direct else 2 * MIB) if mounted else (8, 8 * MIB)
