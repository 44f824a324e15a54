"""A finished run, whoever made it."""

from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from feedbench.engine.result import Result
from feedbench.workloads import params
from feedbench.workloads.checkpoint import Checkpointing
from feedbench.workloads.rules.facts import Facts, Member
from feedbench.workloads.rules.verdict import BEST_FIRST, Verdict, judge


class Record(Struct, kw_only=True):
    producer: str
    title: str
    result: Result
    # None for a watched job.
    facts: Facts | None
    start_unix_s: float | None = None
    end_unix_s: float | None = None
    journal: Path | None = None
    series: str | None = None
    notices: list[str] = []
    # Our own choices that change the load, and that no rule or workload has a key for.
    options: dict[str, Any] = {}

    @property
    def settings(self) -> dict[str, Any]:
        if not (facts := self.facts):
            return {"command": self.title}
        own = {"model": facts.model, "accelerator": facts.accelerator, "edition": facts.edition}
        own_counts = {"ranks": facts.ranks, "hosts": facts.host_count, "memory_bytes": facts.memory_bytes}
        flat = params.flatten(facts.workload)
        flat["dataset.parquet.columns"] = len(flat.get("dataset.parquet.columns", ())) or None
        general = {"producer": self.producer, **own, **own_counts, "folder": facts.data_path}
        return general | self.options | flat | facts.other_keys


def judge_together(records: list[Record]) -> Verdict | None:
    """A series is as good as its worst scored run, and has rules of its own."""
    known = [record.facts for record in records if record.facts]
    if not known:
        return None
    if len(records) == 1 and not records[0].series:
        return judge(known[0])
    members = [_member(record) for record in records if record.result.finished]
    scored = known[1:] if known[0].job == "training" and len(known) > 1 else known[-1:]
    verdicts = (judge(replace(facts, series=members)) for facts in scored)
    return max(verdicts, key=lambda verdict: BEST_FIRST.index(verdict.division))


def _member(record: Record) -> Member:
    member = Member(record.start_unix_s or 0, record.end_unix_s or 0, record.result.metrics.get("samples_per_s"))
    if record.facts and isinstance(workload := record.facts.workload, Checkpointing):
        counts = workload.checkpoint
        member.writes, member.reads = counts.num_checkpoints_write, counts.num_checkpoints_read
    return member
