"""The models, the CLOSED options, and the settings of a run. Every default is CLOSED's."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from feedbench.workloads import units
from feedbench.workloads.errors import Refusal

GenerationMode = Literal["none", "fast", "realistic"]
MOST_USERS, _MOST_WORKERS = 10_000, 500
# How long mlpstorage's ranks sleep before and after each trial.
REST_S = 90


class Model(Struct, frozen=True):
    token_bytes: int
    kv_heads: int
    official: bool = False
    large: bool = False

    def server_token_bytes(self, tensor_parallel: int) -> int | None:
        """Return a token's bytes on one GPU of a real server, if it cannot divide them as far as upstream does."""
        return self.token_bytes // self.kv_heads if tensor_parallel > self.kv_heads else None


class Setting(Struct, frozen=True):
    """What one rank serves in a trial."""

    # The CLOSED option that it is or was made from, if any.
    option: int | None
    model: str
    users: int
    ram_bytes: int
    # How many workers may be storing a new entry at once. 0 is any number.
    allocations: int

    @property
    def workers(self) -> int:
        return min(self.users, _MOST_WORKERS)

    @property
    def writers(self) -> int:
        return min(self.workers, self.allocations or self.workers)

    @property
    def name(self) -> str:
        return f"option {self.option}" if self.option else self.model

    @property
    def described(self) -> str:
        ram = f"{units.size(self.ram_bytes)} of RAM tier" if self.ram_bytes else "no RAM tier"
        return f"{self.model}, {units.counted(self.users, 'user')}, {ram}, {self.writers} writing at once"


class KvWorkload(Struct, frozen=True, kw_only=True):
    settings: tuple[Setting, ...]
    trials: int = 3
    duration_s: float = 300
    seed: int = 42
    inter_option_delay_s: float = 90
    generation_mode: GenerationMode = "none"
    multi_turn: bool = True
    prefix_caching: bool = True
    # With none, there is no retrieval-augmented generation.
    rag_documents: int = 0
    tensor_parallel: int = 1
    # For each rank. Without one, it is the plan's `usual_capacity_bytes`.
    capacity_bytes: int | None = None

    def token_bytes(self, setting: Setting) -> int:
        return model_named(setting.model).token_bytes // self.tensor_parallel


class _Catalog(Struct):
    models: dict[str, Model]
    options: tuple[Setting, ...]


def models() -> list[str]:
    return list(_catalog().models)


def model_named(name: str) -> Model:
    if name not in _catalog().models:
        raise Refusal(f"Unknown model {name!r}. Choose one of {', '.join(models())}.")
    return _catalog().models[name]


def closed() -> KvWorkload:
    return KvWorkload(settings=_catalog().options)


@cache
def _catalog() -> _Catalog:
    return msgspec.convert(tomllib.loads(Path(__file__).with_name("models.toml").read_text()), _Catalog)
