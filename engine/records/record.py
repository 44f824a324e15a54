"""A finished run, whoever made it."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from feedbench.engine.records.result import Result
from feedbench.engine.records.sequence import SequenceRecord, SequenceResult
from feedbench.workloads import params
from feedbench.workloads.kvcache.settings import KvWorkload
from feedbench.workloads.rules.facts import Facts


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
    # When the command that made the run began and ended, where that is known apart from the run's own times.
    invoked_unix_s: float | None = None
    returned_unix_s: float | None = None
    notices: list[str] = []
    # Our own choices that change the load, and that no rule or workload has a key for.
    options: dict[str, Any] = {}
    # What another tool recorded of its hosts, under the names that HostFacts has for it.
    host_facts: dict[str, list[Any]] = {}
    # The runs that count, where it stands for a folder of another tool's runs of one plan.
    repeats: list[Result] = []
    # It stands for all the runs of a sequence. Then `result` has their figures together.
    group: tuple[SequenceRecord, SequenceResult] | None = None

    @property
    def settings(self) -> dict[str, Any]:
        if self.group and (found := self.group[0].qualification):
            asked = {key: value for key, value in msgspec.structs.asdict(found.brief).items() if key != "label"}
            return asked | {"max_bytes": found.max_bytes, "direct": found.direct}
        if not (facts := self.facts):
            return {"command": self.title} | self.options
        own = {"model": facts.model, "accelerator": facts.accelerator, "edition": facts.edition}
        own_counts = {"ranks": facts.ranks, "hosts": facts.host_count, "memory_bytes": facts.memory_bytes}
        flat = params.flatten(facts.workload)
        flat["dataset.parquet.columns"] = len(flat.get("dataset.parquet.columns", ())) or None
        if isinstance(facts.workload, KvWorkload):
            flat["settings"] = [setting.described for setting in facts.workload.settings]
        general = {"producer": self.producer, **own, **own_counts, "folder": facts.data_path}
        return general | self.options | flat | facts.other_keys
