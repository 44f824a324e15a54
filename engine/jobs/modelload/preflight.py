"""Preflight of a model's loading: its files are all there and whole, and which methods the storage allows."""

import errno
import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec.structs import replace

from feedbench.engine.jobs.modelload import methods, weight_files
from feedbench.engine.jobs.modelload.group import ModelLoadGroup
from feedbench.engine.jobs.preflight import RANK_BYTES, Footprint, Lookup, Preflight
from feedbench.engine.storage import posix
from feedbench.engine.storage.base import Store
from feedbench.engine.storage.sampling import opened, spread
from feedbench.workloads.errors import Damaged, Refusal
from feedbench.workloads.weights import safetensors
from feedbench.workloads.weights.safetensors import Header

_AT_ONCE = 16


class ModelLoadPreflight(Preflight[ModelLoadGroup]):
    def settle(self, group: ModelLoadGroup, lookup: Lookup) -> ModelLoadGroup:
        store = group.target.store()
        folder = weight_files.model_folder(store, group.folder)
        names = weight_files.names_in(store, folder)
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            sizes, headers = zip(*threads.map(partial(_header, store, folder), names), strict=True)
        _refuse_copies(folder, dict(zip(names, headers, strict=True)))
        tensors = [each for header in headers for each in header.tensors.items()]
        group = replace(
            group.with_target(folder=folder),
            files=tuple(zip(names, sizes, strict=True)),
            kv_heads=weight_files.kv_heads(store, folder) if group.workload.tensor_parallel > 1 else None,
            undivided_bytes=sum(
                tensor.size for name, tensor in tensors if group.division.dimension(name, tensor) is None
            ),
            largest_tensor_bytes=max((tensor.size for _, tensor in tensors), default=0),
        )
        return _with_methods(group, lookup)

    def footprint(self, group: ModelLoadGroup) -> Footprint:
        threads = 2 * methods.STREAM_LANES + methods.PREFETCH_LANES
        return Footprint(
            threads, RANK_BYTES + math.prod(methods.lanes_of(direct=True, mounted=True)), tasks=methods.STREAM_LANES
        )

    def sample_sizes(self, group: ModelLoadGroup) -> list[int | None]:
        store = group.target.store()
        return [store.size(group.file_path(0, file)) for file in spread(len(group.files), _AT_ONCE)]


def _header(store: Store, folder: str, name: str) -> tuple[int, Header]:
    try:
        with opened(store, folder, name.encode()) as (size, read):
            return size, safetensors.read_header(size, read)
    except FileNotFoundError:
        raise Refusal(f"{folder}/{name} is missing, and the model needs it. Download or generate it again.") from None
    except Damaged as error:
        raise Refusal(f"{folder}/{name} {error}.") from None


def _refuse_copies(folder: str, headers: dict[str, Header]) -> None:
    """Refuse two files that have the very same tensors, such as one in full and one in half precision."""
    first: dict[frozenset[str], str] = {}
    for name, header in headers.items():
        if (other := first.setdefault(frozenset(header.tensors), name)) != name:
            raise Refusal(
                f"{other} and {name} in {folder} hold the same tensors, and no index says which a loader reads. "
                "Give --model-dir a folder with links to one set of files."
            )


def _with_methods(group: ModelLoadGroup, lookup: Lookup) -> ModelLoadGroup:
    asked, barred = group.workload.methods, {}
    if not group.target.backend.is_mounted:
        barred = {name: "an object store is read only by `parallel`" for name in methods.METHODS if name != "parallel"}
    elif group.mixing and not asked:
        asked = ("mmap",)
        lookup.notices.append("It has no `method`, so it uses mmap.")
    elif "direct" in (asked or methods.METHODS):
        group = group.with_target(direct_alignment=posix.direct_alignment(path := group.file_path(0, 0)))
        if not _takes_direct_io(path, group.target.direct_alignment):
            barred = {"direct": "this file system has no direct I/O"}
            lookup.notices += [] if asked else [f"The method direct is left out: {barred['direct']}."]
    if wrong := [name for name in asked if name in barred]:
        raise Refusal(f"The method {wrong[0]} cannot be used: {barred[wrong[0]]}. Leave it out.")
    allowed = asked or tuple(name for name in methods.METHODS if name not in barred)
    return replace(group, workload=replace(group.workload, methods=allowed))


def _takes_direct_io(path: str, alignment: int) -> bool:
    try:
        with open(os.open(path, os.O_DIRECT), "rb", buffering=0) as file:
            file.readinto(posix.aligned_buffer(alignment, alignment))
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False
    return True


PREFLIGHT = ModelLoadPreflight
