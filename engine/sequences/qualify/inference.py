"""The loads of inference: a KV cache, and the loading of a model."""

import math
import time

from feedbench.engine.jobs.kvcache.metrics import KvMetrics
from feedbench.engine.jobs.modelload.metrics import ModelLoadMetrics
from feedbench.engine.records.qualification import ModelLoading
from feedbench.engine.sequences.qualify.bench import Bench
from feedbench.workloads import params
from feedbench.workloads.weights import safetensors
from feedbench.workloads.weights.llama import MODELS, Llama

_KV_USERS, _KV_WRITERS, _KV_LARGEST_BYTES = 16, 4, 25_000 * 24_576
SHORTEST_KV_S, _LONGEST_KV_S = 2, 60
_MODEL = "llama3-8b"
# A model that is too large keeps its proportions at one of these widths, with a small vocabulary and fewer layers.
_WIDTHS = (4096, 1024, 256)
# The shares of the stage's time for writing the model, and for reading it once at the peak rate.
_WRITING_SHARE, _READING_SHARE = 0.2, 0.05
# The slowest comes last, so that the others are measured if the time runs out.
_METHODS = ("direct", "parallel", "read", "prefetch", "mmap")


def measure_kv_cache(bench: Bench, until_s: float) -> None:
    """Serve a KV cache, with entries so small that they fit a rank's room and take a fraction of a second."""
    found, figures = bench.found, bench.found.metrics
    bench.clear()
    room = 0.9 * found.max_bytes / bench.hosts
    largest = min(room / (_KV_WRITERS + 1), (figures.generation_write_bytes_per_s or 0) / bench.hosts / 4)
    options = bench.options(
        "kvcache",
        model="tiny-1b",
        cache_dir=f"{bench.scratch.folder}/kvcache",
        num_users=_KV_USERS,
        max_concurrent_allocs=_KV_WRITERS,
        storage_capacity_gb=int(room),
        tensor_parallel=min(4096, math.ceil(_KV_LARGEST_BYTES / max(1, largest))),
        duration=round(min(_LONGEST_KV_S, max(SHORTEST_KV_S, bench.work_s(until_s) / 2))),
    )
    result = bench.run(options, "serving a KV cache", min(bench.end_s, until_s + bench.work_s(until_s)))
    load, measured = "of a KV cache", result.metrics
    bench.count(result, load)
    assert isinstance(measured, KvMetrics)
    figures.kvcache_read_bytes_per_s = bench.have_read(measured.read_bytes_per_s, load)
    figures.kvcache_write_bytes_per_s = bench.have_written(measured.write_bytes_per_s, load)
    bench.repeated_by("KV cache", options)
    if measured.requests and measured.requests > 0.9 * (measured.offered_requests or 0):
        found.notes.append("The KV cache's few users were all served, so its rates are their demand and not a limit.")


def measure_model_load(bench: Bench, until_s: float) -> None:
    """Generate as much of a model as the time allows, and have every host load it at once by each method."""
    found, figures = bench.found, bench.found.metrics
    bench.clear()
    work_s, where = bench.work_s(until_s, 2), {"model_dir": f"{bench.scratch.folder}/model"}
    readable = (figures.read_bytes_per_s or 0) * _READING_SHARE * work_s / bench.hosts
    size = min(0.95 * found.max_bytes, (figures.write_bytes_per_s or 0) * _WRITING_SHARE * work_s, readable)
    generating = bench.options("modelgen", model=_MODEL, ranks=bench.hosts, params=_cut_to(size), **where)
    methods = _METHODS[not found.direct :] if bench.target.backend.is_mounted else ("parallel",)
    loading = bench.options("modelload", o_direct=False, method=methods, **where)
    if not bench.run(generating, "generating a model", until_s).finished or time.monotonic() > until_s:
        found.no_time_for.append("the load of a model")
        return
    result = bench.run(loading, "loading the model", min(bench.end_s, until_s + work_s / 2))
    measured = result.metrics
    assert isinstance(measured, ModelLoadMetrics)
    # Only a whole run can show that reads through the page cache were cold.
    all_cold = (result.finished and not result.doubtful) or not bench.target.backend.has_page_cache
    times_s = {name: each.time_to_ready_s for name, each in measured.methods.items() if all_cold or name == "direct"}
    if not times_s:
        found.notes.append("The load of a model was not measured: it took too long, or a cache on the client answered.")
        return
    fastest = min(times_s, key=times_s.__getitem__)
    figures.model_load = ModelLoading(
        model_bytes=measured.model_bytes or 0, fastest=fastest, time_to_ready_s=times_s[fastest], times_s=times_s
    )
    bench.repeated_by("Model load", generating, loading)


def _cut_to(size: float) -> tuple[str, ...]:
    """Return the changes that make the model no larger than this, or else as small as it can be."""
    if _bytes(()) <= size:
        return ()
    for width in _WIDTHS:
        sizes = {"hidden_size": width, "ffn_hidden_size": width * 7 // 2, "vocab_size": width}
        narrow = tuple(f"model.transformer.{key}={value}" for key, value in sizes.items())
        if fitting := int(size / _bytes((*narrow, "model.num_layers=1"))):
            break
    return *narrow, f"model.num_layers={min(MODELS[_MODEL].model.num_layers, max(1, fitting))}"


def _bytes(words: tuple[str, ...]) -> int:
    model = params.apply(MODELS[_MODEL], params.parse(Llama, params.split(words)))
    return sum(map(safetensors.data_bytes, model.tensors().values()))
