"""Find the files that a loader would read in a model's folder. It may hold the same weights again, in other forms."""

import json
import re
from typing import TypeVar

import msgspec
from msgspec import Struct

from feedbench.engine.storage.base import Store
from feedbench.workloads.errors import Refusal
from feedbench.workloads.units import MIB
from feedbench.workloads.weights import llama

_MOST_NAMES, _MOST_FILES, _MOST_JSON_BYTES = 100_000, 2000, 100 * MIB
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.safetensors")
Shape = TypeVar("Shape")


class _Index(Struct):
    weight_map: dict[str, str]


class _Config(Struct):
    num_key_value_heads: int | None = None


def model_folder(store: Store, folder: str) -> str:
    """Return the folder itself, or for a model's folder in the Hugging Face cache, that of its main snapshot."""
    if folder.endswith(".safetensors") and not store.is_folder(folder):
        raise Refusal(f"{folder} is one file. Give --model-dir the folder that holds it.")
    if not store.is_folder(f"{folder}/snapshots"):
        return folder
    snapshots = store.first_names(f"{folder}/snapshots", _MOST_NAMES)
    main = (store.load(f"{folder}/refs/main", 200) or b"").decode(errors="replace").strip()
    if main not in snapshots and len(snapshots) != 1:
        raise Refusal(
            f"{folder} has {len(snapshots)} snapshots, and refs/main names none. Give --model-dir one of them."
        )
    return f"{folder}/snapshots/{main if main in snapshots else snapshots[0]}"


def names_in(store: Store, folder: str) -> list[str]:
    """Return the names of the weight files, in the order in which vLLM reads them."""
    there = store.first_names(folder, _MOST_NAMES)
    indexes = [name for name in there if name.endswith(".safetensors.index.json")]
    if llama.INDEX in indexes or (len(indexes) == 1 and llama.SINGLE not in there):
        index = _json(store, f"{folder}/{llama.INDEX if llama.INDEX in indexes else indexes[0]}", _Index)
        names = set(index.weight_map.values())
    elif llama.SINGLE in there:
        names = {llama.SINGLE}
    else:
        names = {name for name in there if name.endswith(".safetensors") and not name.startswith(".")}
        names = {name for name in names if not name.startswith("consolidated")} or names
        # With no index, only the names show that a shard is missing.
        for stem, count in {shard.groups() for shard in map(_SHARD.fullmatch, names) if shard}:
            names |= {f"{stem}-{n:05}-of-{count}.safetensors" for n in range(1, int(count) + 1)}
    if not names:
        raise Refusal(
            f"There is no safetensors file in {folder}. Give --model-dir the model's own folder, or make one with "
            "`feedbench modelload datagen`."
        )
    if len(names) > _MOST_FILES:
        raise Refusal(f"{folder} has {len(names):,} weight files, and a model can have at most {_MOST_FILES:,}.")
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def kv_heads(store: Store, folder: str) -> int | None:
    path = f"{folder}/{llama.CONFIG}"
    return max(0, _json(store, path, _Config).num_key_value_heads or 0) or None if store.size(path) else None


def _json(store: Store, path: str, kind: type[Shape]) -> Shape:
    try:
        # Transformers writes Infinity in some configs, which only Python's own parser takes.
        return msgspec.convert(json.loads(store.load(path, _MOST_JSON_BYTES) or b""), kind)
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise Refusal(f"{path} is damaged ({error}). Download it again.") from None
