"""A finding, and the words that all of them share."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any, Literal

from msgspec import Struct

FindingKind = Literal[
    "flat-reads",
    "busy-poll",
    "straggler",
    "storage-hang",
    "storage-bound",
    "client-bound",
    "memory-growth",
    "oom-killed",
    "killed",
    "crashed",
    "host-lost",
    "io-error",
    "disk-full",
    "page-cache",
    "cache-overflow",
    "slowdown",
]
# info explains a figure, warning is trouble ahead, and critical is a run that has stopped or died.
Severity = Literal["info", "warning", "critical"]

_SPANS_NAMED = 4
_ACTIVITIES = {
    "data_wait": "waiting for data",
    "decoding": "decoding",
    "computing": "computing",
    "sync_wait": "waiting for other ranks",
    "unknown": "other waits",
}


class Finding(Struct, kw_only=True):
    """What the diagnosis has seen, followed over time. This is its stored form, and that of the JSON."""

    kind: FindingKind
    severity: Severity
    summary: str
    advice: str
    ranks: list[int] = []
    culprits: list[int] = []
    # The fields of one of the types in diagnosis/observation.py.
    evidence: dict[str, Any] = {}
    id: str
    state: Literal["raised", "updated", "cleared"]
    elapsed_s: float
    raised_s: float
    # In a mix, the name of the group.
    group: str | None = None

    @property
    def stacks(self) -> dict[str, str]:
        """The stacks of a stall, or that of a death, by rank."""
        text = self.evidence.get("stack")
        return {str(self.evidence["rank"]): text} if text else self.evidence.get("stacks") or {}


def name_ranks(ranks: Iterable[int]) -> str:
    """Name ranks, as in "rank 3" and "ranks 0-2, 5"."""
    numbers = sorted(ranks)
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    spans = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    if len(spans) > _SPANS_NAMED:
        return f"{len(numbers):,} ranks ({', '.join(spans[:_SPANS_NAMED])}, ...)"
    return f"rank{'' if len(numbers) == 1 else 's'} {', '.join(spans)}"


def subject(ranks: list[int], singular: str, plural: str) -> str:
    """Name ranks, with the form of a verb that agrees with them."""
    return f"{name_ranks(ranks)} {singular if len(ranks) == 1 else plural}"


def time_shares(percent: Mapping[str, float]) -> str:
    """Say where a watched job's time goes, the largest share first."""
    shares = sorted(percent.items(), key=lambda share: -share[1])
    return ", ".join(f"{value:.0f}% {_ACTIVITIES.get(name, name)}" for name, value in shares if value >= 0.5)
