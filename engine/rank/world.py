"""The ranks of a job, and the sync between them."""

import ctypes
import itertools
import os
from array import array
from collections.abc import Callable, Iterator
from time import monotonic, sleep
from typing import TypeVar

import mpi4py

from feedbench.engine.plan.group import Group
from feedbench.engine.rank import waits
from feedbench.engine.rank.keeper import unlink_mpi_memory
from feedbench.engine.rank.link import Link
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.workloads.errors import Refusal

mpi4py.rc(initialize=False, finalize=False)
from mpi4py import MPI  # noqa: E402

Assigned = TypeVar("Assigned", bound=Group)
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 20e-6, 5e-3


class World:
    """An MPI barrier spins, and steals the CPU from readers. Ours is a kernel wait in memory that MPI shares.

    Between hosts, one rank of each polls an MPI collective while the others sleep.
    Any signal still reaches a waiting rank, which is how its stack is taken and how a run is ended.
    """

    def __init__(self, expected: int) -> None:
        MPI.Init_thread(MPI.THREAD_FUNNELED)
        comm = MPI.COMM_WORLD
        self.rank, self.size = comm.rank, comm.size
        if self.size != expected:
            raise Refusal(f"MPI sees {self.size} of {expected} ranks: its launcher and library do not match.")
        here = MPI.Intracomm(comm.Split_type(MPI.COMM_TYPE_SHARED, self.rank))
        self._neighbours = here.size
        # One rank of each host speaks for it.
        self.leads, self.place_on_host = not here.rank, here.rank
        self._leaders = comm.Split(int(self.leads), self.rank) if here.size < self.size else None
        self._window = MPI.Win.Allocate_shared((waits.BARRIER_BYTES + 8) * self.leads, comm=here)
        shared = self._window.Shared_query(0)[0]
        self._barrier = shared.address
        # One number that rank 0 may raise from 0. Every rank sees it after the next sync, and some may before.
        self.announced = ctypes.c_int64.from_address(shared.address + waits.BARRIER_BYTES)
        self._heard = array("q", [0])
        if self.leads:
            self.announced.value = 0
            waits.make_barrier(self._barrier, here.size)
        comm.Barrier()
        self.sync()
        if self.leads:
            unlink_mpi_memory(os.getpid())

    def sync(self, spin_ns: int = 0) -> None:
        self._sync_here(spin_ns)
        if self._leaders is not None:
            if self.leads:
                self._heard[0] = self.announced.value
                _wait_gently(self._leaders.Iallreduce(MPI.IN_PLACE, self._heard, MPI.MAX))
                self.announced.value = self._heard[0]
            self._sync_here(0)

    def gather(self, number: int) -> list[int]:
        """Return every rank's number."""
        # First here, because the collective spins until the slowest rank has come.
        self.sync()
        numbers: list[int] = MPI.COMM_WORLD.allgather(number)
        return numbers

    def _sync_here(self, spin_ns: int) -> None:
        # Alone, the call would only hand the GIL to the readers.
        if self._neighbours > 1:
            waits.barrier(self._barrier, self._neighbours, spin_ns)

    def close(self) -> None:
        # First here, because the calls below spin until the slowest rank has come.
        self.sync()
        self._window.Free()
        MPI.Finalize()


def take_part(link: Link, group: Assigned, work: Callable[[Link, World, Assigned], Finished]) -> None:
    """Join the other ranks, do the work, report it, and leave with them."""
    world = World(group.ranks)
    link.send(work(link, world, group))
    link.page.enter(counter_page.SYNC_WAIT)
    world.close()
    link.page.enter(counter_page.DONE)


def turns(link: Link, world: World, count: int, pause_s: float = 0) -> Iterator[int]:
    """Yield the numbers below `count`. In a mix, go round them until no more than a turn's pause is left."""
    if not link.group.mixing:
        yield from range(count)
        return
    for turn in itertools.cycle(range(count)):
        yield turn
        link.page.enter(counter_page.SYNC_WAIT)
        world.sync()
        if not world.rank and link.left_s() <= pause_s:
            world.announced.value = 1
        world.sync()
        if world.announced.value:
            return


def _wait_gently(request: MPI.Request) -> None:
    """Poll a request, with pauses of a small share of the wait so far, so that it is prompt and costs no CPU."""
    started = monotonic()
    while not request.Test():
        sleep(min(_LONGEST_PAUSE_S, max(_SHORTEST_PAUSE_S, (monotonic() - started) / 32)))
