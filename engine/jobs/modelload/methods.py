"""The ways in which real loaders read, and the flags that select them."""

from typing import NamedTuple

from feedbench.workloads.units import MIB


class Method(NamedTuple):
    vllm: str
    sglang: str


METHODS = {
    "mmap": Method("--safetensors-load-strategy lazy", "the default"),
    "prefetch": Method("--safetensors-load-strategy prefetch", "--weight-loader-prefetch-checkpoints"),
    "read": Method("--safetensors-load-strategy eager", "--weight-loader-disable-mmap"),
    "parallel": Method("--load-format runai_streamer", "--load-format runai_streamer"),
    "direct": Method("--load-format instanttensor", "--load-format fastsafetensors"),
}
# vLLM's threads for prefetching.
PREFETCH_LANES = 8
# The Run:ai streamer's readers and requests: on a file system, and on an object store.
STREAM_LANES, STREAM_BYTES = 16, 2 * MIB
OBJECT_LANES, OBJECT_BYTES = 8, 8 * MIB
# The streamer's buffer holds the whole model, up to this.
STREAM_MEMORY_BYTES = 40 * 10**9
