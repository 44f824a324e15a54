"""Follow a rank's wait from its main thread to its end: through pipes, children and locks, to a file or a server."""

import os
import random
import time
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from feedbench.engine.system import procfs
from feedbench.engine.telemetry.waits import Link, WaitKind
from feedbench.engine.watch import descriptors, sleeps
from feedbench.engine.watch.process import Process
from feedbench.engine.watch.servers import Servers
from feedbench.engine.watch.sleeps import Sleep

# What a chain comes to, with what says most about a wait first.
Ending = Literal["held", "storage", "server", "running", "timer", "rank", "blocked"]
_ORDER: tuple[Ending, ...] = ("held", "storage", "server", "running", "timer", "rank", "blocked")
_AT_WORK = _ORDER[:4]
_MOST_LINKS, _MOST_BRANCHES = 6, 64
# An answer is still arriving if its last bytes are this recent.
_ARRIVING_S = 0.2
# A request is what a lock waits for if it was sent no more than this before. An older wait stands out among others.
_SAME_TIME_S, _LONG_S = 3, 1
_MOST_FILES_NAMED = 3


class Chain(NamedTuple):
    # How the main thread itself sleeps.
    first: sleeps.Kind
    links: tuple[Link, ...]
    ending: Ending
    # The last thread's sleep.
    last: Sleep


class Follower:
    """One look at one rank."""

    def __init__(self, members: Sequence[Process], servers: Servers) -> None:
        self._members, self._servers, self._visited = members, servers, set[int]()

    def chain(self, process: Process, depth: int = 0) -> Chain:
        self._visited.add(process.pid)
        return self._of_thread(process, process.pid, sleeps.of_thread(process.pid, process.pid), depth)

    def _of_thread(self, process: Process, thread: int, sleep: Sleep, depth: int) -> Chain:
        def ended(kind: WaitKind, ending: Ending, target: str | None = None) -> Chain:
            return Chain(sleep.kind, (Link(process.pid, kind, target, process.slept_s(thread, sleep)),), ending, sleep)

        target = next(iter(sleep.targets), None)
        match sleep.kind:
            case "running" | "held":
                return Chain(sleep.kind, (), sleep.kind, sleep)
            case "file":
                return ended("file", "storage", target)
            case "mapped-file":
                return ended("mapped-file", "storage", _mapped(process))
            case "timer":
                return self._asleep(process, thread, ended("timer", "timer"), depth)
            case "lock":
                return self._locked(process, thread, ended("lock", "blocked", target), depth)
            case "child":
                return self._through(ended("child", "blocked"), self._children(process), depth)
            case "descriptors":
                pipe = next((each for each in sleep.targets if each.startswith("pipe:")), None)
                sockets = [each for each in sleep.targets if each.startswith("socket:")]
                piped = ended("socket" if sockets and not pipe else "pipe", "blocked", pipe)
                if found := self._on_sockets(process, sleep, sockets, piped):
                    return found
                return (
                    self._through(piped, self._writers(process, sleep), depth)
                    if pipe or sockets or not target
                    else _blocked(sleep)
                )
        return _blocked(sleep)

    def _on_sockets(self, process: Process, sleep: Sleep, sockets: list[str], own: Chain) -> Chain | None:
        """Return the wait for a server or another rank. Of several connections, idle ones are not waited for."""
        connections = [each for name in sockets if (each := self._servers.connection(int(name[8:-1])))]
        # A program such as curl has one for its one download, and also listens for its own wake-up.
        downloads = len(connections) == 1 and process is not self._members[0] and not process.is_python
        alone, found = len(sleep.targets) == 1 or downloads, []
        for each in connections:
            if alone or each.has_asked or each.silent_s < _ARRIVING_S:
                for_s = min(each.silent_s, own.links[0].for_s + _LONG_S) if alone else each.silent_s
                is_server = self._servers.is_server(process, each)
                # A background thread may listen on a connection for ever, but asks nothing.
                asked = downloads or each.has_asked or each.peer in self._servers.with_data or sleep.writes
                ending: Ending = "rank" if not is_server else "server" if asked else "blocked"
                found.append(
                    own._replace(links=(Link(process.pid, "socket", str(each.peer), round(for_s, 1)),), ending=ending)
                )
        return min(found, key=lambda chain: (_ORDER.index(chain.ending), -chain.links[0].for_s), default=None)

    def _asleep(self, process: Process, thread: int, own: Chain, depth: int) -> Chain:
        """A timer ends a chain, unless the process has stood still for a while, as one does that polls for a thread."""
        if thread != process.pid or own.links[0].for_s < _SAME_TIME_S:
            return own
        stuck = (each for each in self._of_threads(process, depth) if each.ending in ("storage", "server"))
        return _joined(own, [(process, each) for each in stuck if each.links[-1].for_s >= _SAME_TIME_S]) or own

    def _locked(self, process: Process, thread: int, own: Chain, depth: int) -> Chain:
        """The kernel knows no owner of a lock, so this takes what the other threads and the children are at work on."""
        if thread != process.pid or depth >= _MOST_LINKS:
            return own

        def explains(chain: Chain) -> bool:
            if chain.ending != "server":
                return chain.ending in _AT_WORK
            is_known = chain.links[-1].target in {str(peer) for peer in self._servers.with_data}
            return is_known or chain.links[-1].for_s < own.links[0].for_s + _SAME_TIME_S

        threads = [(process, each) for each in self._of_threads(process, depth) if explains(each)]
        children = ((child, self.chain(child, depth + 1)) for child in self._children(process) if child.feeds)
        return _joined(own, threads or [(child, each) for child, each in children if explains(each)]) or own

    def _of_threads(self, process: Process, depth: int) -> Iterator[Chain]:
        for thread in procfs.entries(f"/proc/{process.pid}/task")[1 : _MOST_BRANCHES + 1]:
            if (sleep := sleeps.of_thread(process.pid, thread)).kind not in ("lock", "timer", "held"):
                yield self._of_thread(process, thread, sleep, depth + 1)

    def _through(self, own: Chain, others: Sequence[Process], depth: int) -> Chain:
        if depth >= _MOST_LINKS:
            return own
        unvisited = (other for other in others[:_MOST_BRANCHES] if other.pid not in self._visited)
        return _joined(own, [(other, self.chain(other, depth + 1)) for other in unvisited]) or own

    def _children(self, process: Process) -> list[Process]:
        return [each for each in self._members if each.stat.parent == process.pid and each.pid not in self._visited]

    def _writers(self, process: Process, sleep: Sleep) -> list[Process]:
        """Return who may be at the other end. Forked workers all have both ends, so only children count of those."""
        if not (pipes := {each for each in sleep.targets if each.startswith("pipe:")}):
            return [child for child in self._children(process) if child.feeds]
        found = []
        for other in (each for each in self._members if each is not process):
            other.descriptors = held = other.descriptors or descriptors.look(other.pid)
            theirs, ours = (held.pipes_read, held.pipes_written)[:: 1 if sleep.writes else -1]
            if pipes & theirs and (other.stat.parent == process.pid or not pipes & ours):
                found.append(other)
        return found


def _joined(own: Chain, branches: Sequence[tuple[Process, Chain]]) -> Chain | None:
    """Go on along the branch that tells most. Of several that are at work, any may be the one that is waited for."""
    if not branches:
        return None

    def standing(branch: tuple[Process, Chain]) -> tuple[int, float]:
        ending, last_s = branch[1].ending, branch[1].links[-1].for_s if branch[1].links else 0
        if ending in ("storage", "server", "running") and last_s < _LONG_S:
            return _ORDER.index("running"), random.random()
        # A worker that waits for work on a pipe says less than one that is stuck on a lock.
        return _ORDER.index(ending), -last_s + 1e9 * (branch[1].last.kind == "descriptors" and ending == "blocked")

    other, rest = min(branches, key=standing)
    that_one = None if rest.links else {"running": "runs", "held": "is stopped"}.get(rest.ending)
    if not rest.links and not that_one:
        return None
    link = replace(own.links[0], leads_to=other.pid, that_one=that_one)
    return Chain(own.first, (link, *rest.links), rest.ending, rest.last)


def _blocked(sleep: Sleep) -> Chain:
    return Chain(sleep.kind, (), "blocked", sleep)


def _mapped(process: Process) -> str | None:
    """Name the mapped files that a page fault could be in, or their folder if they are many."""
    if time.monotonic() - process.mapped_at > _SAME_TIME_S:
        process.have_mapped(descriptors.mapped_data(process.pid))
    paths = process.mapped_files
    return f"a file in {os.path.commonpath(paths)}" if paths[_MOST_FILES_NAMED:] else " or ".join(paths) or None
