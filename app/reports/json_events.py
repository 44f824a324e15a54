"""The events of a run as --json prints them, and as Python users get them."""

from typing import Any

import msgspec

from feedbench.engine.records import sequence
from feedbench.engine.records.events import Event, FindingChange, RunEnded, SequenceEnded, Started, Ticked
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.telemetry.snapshot import Snapshot, culprits, worst_first

_RANKS_LISTED = 256


def fields_of(event: Event, all_ranks: bool = False) -> tuple[str, dict[str, Any]] | None:
    """Return the event's name and fields, or None for one that is only for people."""
    match event:
        case Started(run):
            fields = {"run_id": run.id, "run_dir": str(run.path), "unix_s": run.unix_s(0)}
            return "started", fields | {"title": run.subject.title, "sequence_id": sequence.id_of(run)} | _part(run)
        case Ticked(run, snapshot):
            return "progress", _progress(snapshot, all_ranks) | {"unix_s": run.unix_s(snapshot.elapsed_s)} | _part(run)
        case FindingChange(finding, state, _, unix_s):
            return "finding", msgspec.structs.asdict(finding) | {"state": state, "unix_s": unix_s}
        case RunEnded(result):
            return "run-result", msgspec.structs.asdict(result)
        case SequenceEnded(outcome):
            return "result", outcome.to_dict()
        case Result():
            return "result", msgspec.structs.asdict(event)
    return None


def _part(run: Run) -> dict[str, Any]:
    return {"group": part.name, "alone": part.alone} if (part := run.subject.mixing) else {}


def _progress(snapshot: Snapshot, all_ranks: bool) -> dict[str, Any]:
    ranks = snapshot.ranks
    if len(ranks) > _RANKS_LISTED and not all_ranks:
        ranks = worst_first(ranks, culprits(snapshot.findings))[:_RANKS_LISTED]
    fields = msgspec.structs.asdict(snapshot) | {"rank_count": len(snapshot.ranks), "ranks": ranks}
    del fields["findings"], fields["histograms"]
    return fields
