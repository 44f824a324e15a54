"""In a stall, which ranks hold the others up."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from feedbench.engine.telemetry.samples import RankSample, Stack

_COLLECTIVE = re.compile(r"\b(?:P?MPI_[A-Z]\w+|MPIR_\w+_impl|ompi_\w+|c10d::\w+|gloo::\w+|nccl\w+)|distributed_c10d")
# A rank that waits for DistributedDataParallel's gradients has this in place of a collective.
_BACKWARD = re.compile(r"_engine_run_backward|_distributed_broadcast_coalesced")
_MPI_CALL = re.compile(r"\bP?(MPI_[A-Z]\w+)")
_PYTHON_FRAME = re.compile(r"\S+ \(\S+\.py:\d+\)")


class Blame(NamedTuple):
    culprits: list[int]
    # All are in collectives, but not in the same one.
    mismatched: bool = False


def by_stacks(live: list[RankSample], spinning: list[int], stacks: Mapping[int, Stack]) -> Blame:
    if len(live) == 1:
        return Blame([live[0].rank])
    # Only the main thread's: a library's helper threads are always inside it.
    places = {rank: stack.main_thread for rank, stack in stacks.items() if stack.captured}
    inside = {rank for rank, text in places.items() if _COLLECTIVE.search(text)}
    inside |= {rank for rank, text in places.items() if _BACKWARD.search(text) and rank not in spinning}
    if inside and (outside := sorted(places.keys() - inside)):
        return Blame(outside)
    quiet = sorted({rank.rank for rank in live}.difference(spinning))
    if spinning and quiet and not inside:
        # A blocking MPI barrier spins, so on a tie the quiet ones are late.
        return Blame(quiet if len(quiet) <= len(spinning) else spinning)
    calls = {rank: (*_MPI_CALL.findall(text)[-1:], *_PYTHON_FRAME.findall(text)[:3]) for rank, text in places.items()}
    mismatched = bool(inside) and len(set(calls.values())) > 1
    # In a tracked loop a rank waiting for data has not reached the step that the others are in.
    positions = {rank.rank: (rank.step, rank.state != "io-wait") for rank in live if rank.step is not None}
    return Blame(_minority(calls) or _last(positions), mismatched)


def by_steps(live: list[RankSample], in_step: bool) -> Blame:
    """Blame the ranks that are behind. One that holds the GIL still shows its last wait, so its steps must tell."""
    return Blame(_last({rank.rank: (rank.step or 0 if in_step else 0, rank.state == "sync-wait") for rank in live}))


def _last(positions: Mapping[int, tuple[int, bool]]) -> list[int]:
    if len(set(positions.values())) < 2:
        return []
    furthest = max(positions.values())
    return [rank for rank, position in positions.items() if position < furthest]


def _minority(places: Mapping[int, Hashable]) -> list[int]:
    counts = Counter(places.values()).most_common(2)
    if len(counts) < 2 or counts[0][1] == counts[1][1]:
        return []
    return sorted(rank for rank, place in places.items() if place != counts[0][0])
