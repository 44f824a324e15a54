"""Preflight of a model's generation: nobody else's model is in its folder."""

import re

import msgspec
from msgspec.structs import replace

from feedbench.engine.jobs.folder_lock import FolderLock
from feedbench.engine.jobs.modelgen.group import ModelGenGroup
from feedbench.engine.jobs.preflight import Lookup, Made, Preflight
from feedbench.engine.storage.base import Store
from feedbench.workloads.errors import Refusal
from feedbench.workloads.weights import llama, safetensors

_MOST_NAMES = 100_000
_NAME = re.compile(r"model(-\d{5}-of-\d{5})?\.safetensors")
# It is near the start of each of our files.
_MARK, _MARK_WITHIN = msgspec.json.encode(safetensors.MARK)[1:-1], 128


class ModelGenPreflight(Preflight[ModelGenGroup]):
    def settle(self, group: ModelGenGroup, lookup: Lookup) -> ModelGenGroup:
        store = group.target.store()
        if group.target.backend.has_locks:
            lock_of(group).refuse_if_held()
        replaced = sum(store.size(path) or 0 for path in earlier_files(store, group.folder))
        lookup.new_files = group.steps + 2
        return replace(group, lacking_bytes=max(0, group.total_bytes - replaced))

    def owner_of(self, path: str, store: Store) -> Made | None:
        return Made("model", path.rpartition("/")[0]) if _is_ours(store, path) else None


def lock_of(group: ModelGenGroup) -> FolderLock:
    return FolderLock(group.folder, True, group.in_use)


def earlier_files(store: Store, folder: str) -> list[str]:
    """Return the files of a model that we wrote in this folder earlier. Refuse a folder that has anybody else's."""
    names = store.first_names(folder, _MOST_NAMES)
    paths = [
        f"{folder}/{name}" for name in names if name.endswith(".safetensors") or name in (llama.INDEX, llama.CONFIG)
    ]
    if other := next((path for path in paths if not _is_ours(store, path)), None):
        raise Refusal(f"{other} was not written by feedbench. Choose another --model-dir, or remove it yourself.")
    return paths


def _is_ours(store: Store, path: str) -> bool:
    name = path.rpartition("/")[2]
    if not (_NAME.fullmatch(name) or name in (llama.INDEX, llama.CONFIG)) or store.is_special(path):
        return False
    start = store.load(path, _MARK_WITHIN)
    # A shard may have been cut off before its first byte.
    return _MARK in start if start else bool(_NAME.fullmatch(name))


PREFLIGHT = ModelGenPreflight
