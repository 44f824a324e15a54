"""Decide what a rank is doing, from the kernel's state and its Python stack.

The kernel says whether the rank waits, and on what. A stack only divides its running time, and tells a wait in a
collective from another. Stacks are dear and so are few: each look at the kernel borrows a recent one in the same state.
"""

from collections import defaultdict, deque
from typing import Literal

from feedbench.engine.telemetry.samples import Activity
from feedbench.engine.watch import descriptors, sleeps
from feedbench.engine.watch.process import Process
from feedbench.engine.watch.wait_chains import Chain

# The part of the job's code that a stack is in.
Place = Literal["loader", "collective", "other"]
_STACKS_KEPT = 6


class TimeUse:
    def __init__(self) -> None:
        self._places: defaultdict[sleeps.Kind, deque[Place]] = defaultdict(lambda: deque(maxlen=_STACKS_KEPT))
        self._latest: dict[sleeps.Kind, Activity] = {}
        self._moments: list[Activity] = []
        self._stacks: list[Activity] = []

    def add_moment(self, chain: Chain, members: list[Process]) -> None:
        by_kernel = self._latest[chain.first] = _by_kernel(chain, members)
        (places := self._places[chain.first]).rotate()
        self._moments.append(_refined(chain.first, by_kernel, places[0] if places else "other"))

    def add_stack(self, kind: sleeps.Kind, place: Place) -> None:
        self._places[kind].append(place)
        usual: Activity = "computing" if kind in ("running", "timer") else "unknown"
        self._stacks.append(_refined(kind, self._latest.get(kind, usual), place))

    def take(self) -> tuple[tuple[Activity, ...], tuple[Activity, ...]]:
        """Return what the stacks and the moments have shown since the last call."""
        taken, self._stacks, self._moments = (tuple(self._stacks), tuple(self._moments)), [], []
        return taken


def _by_kernel(chain: Chain, members: list[Process]) -> Activity:
    """A rank's own timer counts as computing, because that is how it waits for an accelerator."""
    if chain.first in ("running", "timer"):
        return "computing"
    led_to = {link.leads_to for link in chain.links if link.leads_to != chain.links[0].pid}
    by_a_worker = any(member.feeds and member.pid in led_to for member in members)
    match chain.ending:
        case "storage" | "server":
            is_code = chain.last.kind == "file" and not all(map(descriptors.is_data, chain.last.targets))
            return "unknown" if chain.last.writes or is_code else "data_wait"
        case "running":
            return "decoding" if by_a_worker else "computing"
        case "timer":
            return "data_wait" if by_a_worker else "unknown"
        case "rank":
            return "sync_wait"
    return "unknown"


def _refined(kind: sleeps.Kind, by_kernel: Activity, place: Place) -> Activity:
    if kind in ("file", "mapped-file") or place == "other":
        return by_kernel
    if place == "collective":
        return "sync_wait"
    if by_kernel == "computing":
        return "data_wait" if kind == "timer" else "decoding"
    return "data_wait" if by_kernel == "unknown" else by_kernel
