"""The hosts and the storage that a run was made on."""

from msgspec import Struct

from feedbench.workloads import units
from feedbench.workloads.words import some_of


class HostFacts(Struct):
    host: str
    kernel: str
    cpu: str
    cores: int
    memory_bytes: int


class StorageFacts(Struct):
    file_system: str | None
    source: str | None
    mount_options: tuple[str, ...] | None
    # Of an object store.
    endpoints: tuple[str, ...] | None


class System(Struct):
    hosts: list[HostFacts]
    # A watched job may use any.
    storage: StorageFacts | None

    def rows(self) -> list[tuple[str, str]]:
        """Describe the system. Hosts that are alike share a row."""
        alike: dict[str, list[str]] = {}
        for host in self.hosts:
            cores = f"{units.counted(host.cores, 'core')} of {host.cpu}"
            text = f"{cores}, {units.size(host.memory_bytes)} of memory, Linux {host.kernel}"
            alike.setdefault(text, []).append(host.host)
        rows = [("Hosts" if names[1:] else "Host", f"{some_of(names)}: {text}") for text, names in alike.items()]
        if storage := self.storage:
            source = storage.source or some_of(storage.endpoints or ())
            rows.append(("Storage", f"{storage.file_system}{f' from {source}' * bool(source)}"))
            rows += [("Mount options", ", ".join(storage.mount_options))] if storage.mount_options else []
        return rows
