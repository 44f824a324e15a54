"""Where a job's ranks run: how many, on which hosts, and by which launcher."""

from typing import Literal

from msgspec import Struct

from feedbench.workloads.hosts import Host


class Launching(Struct, frozen=True):
    """How processes are started on the hosts."""

    kind: Literal["mpich", "openmpi", "slurm"] = "mpich"
    # A site's mpiexec. Without one, MPICH is the embedded one.
    program: str | None = None
    params: tuple[str, ...] = ()
    interface: str | None = None
    # At which other hosts reach this one.
    address: str | None = None


class Placement(Struct, frozen=True, kw_only=True):
    # 0 for a watched job, whose ranks are found and not started.
    ranks: int = 0
    # Empty for this host alone.
    hosts: tuple[Host, ...] = ()
    launching: Launching = Launching()
    # What the sizing rule counts: the larger of the declared and the measured memory, over all hosts.
    memory_bytes: int = 0
    declared_host_bytes: int | None = None

    @property
    def ranks_per_host(self) -> list[int]:
        return [host.ranks for host in self.hosts] or [self.ranks]

    def ranks_of(self, host: str) -> range:
        first = 0
        for each in self.hosts:
            if each.name == host:
                return range(first, first + each.ranks)
            first += each.ranks
        return range(self.ranks)
