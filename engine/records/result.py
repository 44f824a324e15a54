"""How work ended: the `result` event, which a run folder also stores, and its exit code."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.jobs.metrics import Caveat, Metrics, Status, one_of_each
from feedbench.engine.plan.subject import Subject
from feedbench.engine.telemetry.conclusion import Conclusion
from feedbench.engine.telemetry.evidence import Evidence
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.system import System
from feedbench.engine.telemetry.work_times import WorkTimes
from feedbench.engine.watch.metrics import WatchMetrics
from feedbench.workloads import stored
from feedbench.workloads.rules.facts import Facts
from feedbench.workloads.rules.verdict import Division, Verdict

SCHEMA = 1

# The work ran to its end, whatever its figures were.
FINISHED: tuple[Status, ...] = ("passed", "below-threshold", "inconclusive", "completed")
# The caveats of an official AU that says more than the run's reads and time do.
_FLATTERING = ("short-run", "interrupted", "slow-client")
EXIT_CODES: dict[Status, int] = {
    "passed": 0,
    "completed": 0,
    "failed": 1,
    "refused": 2,
    "below-threshold": 3,
    "stalled": 4,
    "inconclusive": 5,
    "stopped": 130,
}


class Result(Struct, tag_field="event", tag="result", kw_only=True):
    schema: int = SCHEMA
    status: Status
    message: str
    run_id: str
    run_dir: str
    job: str
    division: Division | None = None
    verdict: Verdict | None = None
    skipped_checks: list[str] = []
    ended_unix_s: float | None = None
    # The same, under the name that every event has it by.
    unix_s: float | None = None
    elapsed_s: float | None = None
    label: str | None = None
    system: System | None = None
    conclusion: Conclusion | None = None
    # What the conclusion rests on. A sweep and a qualification set it beside that of their other runs.
    limit_evidence: Evidence | None = None
    # Of the type that the job has, such as TrainingMetrics.
    metrics: Metrics = msgspec.field(default_factory=Metrics)
    caveats: list[Caveat] = []
    findings: list[Finding] = []
    # A watched job's own, as a shell gives it: 128 + N for signal N.
    job_exit_code: int | None = None
    # Processes that were killed and are still there, stuck in the kernel.
    surviving_pids: list[int] = []
    # In a mix: the group's name, and when it was at work.
    group: str | None = None
    work_times: WorkTimes | None = None

    @property
    def finished(self) -> bool:
        return self.status in FINISHED

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status] if self.job_exit_code is None else self.job_exit_code

    @property
    def doubtful(self) -> bool:
        """Whether its figures may not be the storage's. That can also be so of a run that missed its target."""
        return self.status == "inconclusive" or any(caveat.inconclusive for caveat in self.caveats)

    @property
    def held_target(self) -> bool:
        """Whether AU met its target at a rate that would last. Where the reads came from is another question."""
        flattered = any(caveat.inconclusive and caveat.kind in _FLATTERING for caveat in self.caveats)
        return self.status in ("passed", "inconclusive") and not flattered

    @property
    def scored(self) -> bool:
        return jobs.subject_type(self.job).scored

    def to_dict(self) -> dict[str, Any]:
        """Return the `result` event, as --json prints it."""
        event: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return event

    def samples(self) -> Any:
        """Return a pyarrow Table that has the columns of `report --csv`."""
        from feedbench.engine.records import sample_table

        return sample_table.as_arrow(self)


class _UnreadMetrics(Struct):
    metrics: Raw = Raw(b"{}")


def metrics_type(job: str) -> type[Metrics]:
    return WatchMetrics if job == "watch" else jobs.module(job, "metrics").METRICS


def decode_result(text: bytes, path: Path) -> Result:
    result: Result = stored.decode(text, Result, path)
    figures = bytes(msgspec.json.decode(text, type=_UnreadMetrics).metrics)
    result.metrics = stored.decode(figures, metrics_type(result.job), path)
    result.unix_s = result.ended_unix_s
    return result


def caveats_of(results: Iterable[Result]) -> list[Caveat]:
    """Gather the caveats of several runs. A figure that is taken from them has the doubts of each."""
    return one_of_each(caveat for result in results for caveat in result.caveats)


def facts_after(subject: Subject, figures: Metrics, finished: bool) -> Facts | None:
    """Return what the rules ask about, now that the run has shown its AU and whether caches could be dropped."""
    if not (facts := subject.facts()):
        return None
    drops = figures.cache_drops or []
    cleared = bool(drops) and not any(host.error for host in drops)
    return replace(facts, au_percent=figures.figure("au_percent") if finished else None, caches_cleared=cleared)
