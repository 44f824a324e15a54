"""The storage under test: where it is, how it is reached, and how its reads are kept cold."""

from msgspec import Struct
from msgspec.structs import replace

from feedbench.engine.storage import backend_of
from feedbench.engine.storage.base import Backend, Caller, Store
from feedbench.engine.system import mounts
from feedbench.engine.telemetry.system import StorageFacts

_A_LOOK = Caller()


class Mounted(Struct, frozen=True):
    """The mount table's entry for the storage under test."""

    point: str
    source: str
    options: tuple[str, ...]


class Target(Struct, frozen=True, kw_only=True):
    # A path or an object store's URL.
    folder: str
    # The load itself is direct I/O, as the user asked.
    direct: bool = False
    # The load is a buffered one, but its reads are made with direct I/O, because eviction would not keep them cold.
    bypasses_cache: bool = False
    # Each file is evicted from the page cache before it is read.
    evicts: bool = False
    drop_caches: bool = False
    drop_caches_timeout_s: float = 30
    # What direct I/O must be aligned to, as the storage told preflight.
    direct_alignment: int = 4096
    # Whether a large buffered read may be scattered over one small buffer.
    scatters: bool = True
    # The type that the mount table gives, or the name of an object store's back end.
    file_system: str | None = None
    mount: Mounted | None = None
    # Of an object store: its servers, over which the ranks are spread, and the proxy that requests go through.
    endpoints: tuple[str, ...] = ()
    proxy: str | None = None
    verifies_tls: bool = True
    # Without keys in the environment, ask the cloud instance's metadata service for some.
    instance_credentials: bool = False

    @property
    def backend(self) -> Backend:
        return backend_of(self.folder)

    @property
    def reads_direct(self) -> bool:
        return self.direct or self.bypasses_cache

    @property
    def in_memory(self) -> bool:
        return self.file_system in mounts.IN_MEMORY

    @property
    def unscattered(self) -> "Target":
        """The target for a load that looks at the bytes, and so needs them whole."""
        return replace(self, scatters=False)

    def endpoint_of(self, rank: int) -> str | None:
        return self.endpoints[rank % len(self.endpoints)] if self.endpoints else None

    def store(self, caller: Caller = _A_LOOK) -> Store:
        return self.backend.open(self, caller)

    def variables(self) -> dict[str, str]:
        """Return the environment variables that another host needs to reach it. They may hold secrets."""
        return self.backend.variables(self)

    def facts(self) -> StorageFacts:
        source, options = (self.mount.source, self.mount.options) if self.mount else (None, None)
        return StorageFacts(self.file_system, source, options, self.endpoints or None)
