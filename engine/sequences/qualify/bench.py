"""What every stage of a qualification uses: its clock, its runs, and its peaks."""

import time
from typing import Any

from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.diagnosis.limit import name_limit
from feedbench.engine.jobs.metrics import Status, one_of_each
from feedbench.engine.options.qualify_options import QualifyOptions
from feedbench.engine.options.requirements import Requirement
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.plan.group import Group
from feedbench.engine.planning import planner
from feedbench.engine.records.qualification import Qualification
from feedbench.engine.records.result import Result
from feedbench.engine.sequences.driver import Driver
from feedbench.engine.sequences.qualify import commands
from feedbench.engine.sequences.qualify.scratch import Scratch
from feedbench.engine.system.logs import log
from feedbench.engine.telemetry.evidence import Evidence
from feedbench.workloads import units

# About what it takes to plan, start and end a run, until a run has shown it.
_FIRST_OVERHEAD_S, _OVERHEAD_MARGIN_S = 3.0, 0.5
# These jobs' measured time is all of their work.
_TIMED_WHOLE = ("training", "datagen", "datasheet")
# The end of the budget is kept for removing what was made.
_REMOVAL_SHARE, _LEAST_REMOVAL_S = 0.04, 4
# Its trials are meant to be short, each is held to the rate that it got, and some are cut off.
_EXPECTED_CAVEATS = ("short-run", "slow-client", "partial")


class Ended(Exception):
    """The qualification cannot go on. `result` is that of the run in which it ended."""

    def __init__(self, status: Status, message: str, result: Result | None = None) -> None:
        self.status, self.message, self.result = status, message, result


class Bench:
    def __init__(self, driver: Driver, options: QualifyOptions, group: Group, found: Qualification) -> None:
        self.driver, self._options, self.found, self.target = driver, options, found, group.target
        self.scratch, self.hosts = Scratch(found.brief.data_dir, group), len(group.placement.ranks_per_host)
        self.budget_s, self.overhead_s = found.brief.time_budget_s, _FIRST_OVERHEAD_S
        # The checks before this process began count too.
        self._started_s = time.monotonic() - _FIRST_OVERHEAD_S
        # By then every stage but the soak is over, on the monotonic clock.
        self.end_s = self._started_s + self.budget_s - max(_LEAST_REMOVAL_S, _REMOVAL_SHARE * self.budget_s)
        self._is_empty = not (found.done or found.files)

    def work_s(self, until_s: float, runs: int = 1) -> float:
        """Return how long so many runs can be at work in all, if they are to be over by then."""
        return until_s - time.monotonic() - runs * self.overhead_s

    def required(self, *kinds: str) -> list[Requirement]:
        return [each for each in self.found.requirements if each.kind in kinds]

    def options(self, job: str, **changes: Any) -> RunOptions:
        """Return a run's options. With fewer ranks than hosts, it uses the first hosts."""
        if (ranks := changes.get("ranks")) and ranks < self.hosts:
            changes["num_client_hosts"] = ranks
        return jobs.options_for(job, self._options, **{"o_direct": self.found.direct} | changes)

    def run(self, options: RunOptions, caption: str, until_s: float) -> Result:
        """Make one run. If it is not over by `until_s`, it is cut short and comes back as stopped."""
        asked_s, group = time.monotonic(), planner.make(options, log.info).group
        if self.driver.stop_asked:
            raise Ended("stopped", "Stopped on request.")
        was_empty, self._is_empty = self._is_empty, False
        self.heed_end(result := self.driver.run(group, self.captioned(caption), until_s), caption, until_s)
        self._is_empty = was_empty and result.finished and group.removes_its_files
        if result.finished and (worked_s := result.metrics.measured_s()) and group.job in _TIMED_WHOLE:
            self.overhead_s = time.monotonic() - asked_s - worked_s + _OVERHEAD_MARGIN_S
        return result

    def captioned(self, caption: str) -> str:
        whole_s = self.budget_s + (self.found.brief.soak_s or 0)
        return f"{caption} (at {units.clock(time.monotonic() - self._started_s)} of {units.clock(whole_s)})"

    def heed_end(self, result: Result, caption: str, until_s: float) -> None:
        """End the qualification if this run broke off, unless its own time did that."""
        if result.status in ("failed", "stalled"):
            raise Ended(result.status, f"Ended at {caption}: {result.message}", result)
        if self.driver.stop_asked or (result.status == "stopped" and time.monotonic() < until_s):
            raise Ended("stopped", f"Stopped on request, at {caption}.", result)

    def clear(self) -> None:
        """Remove all data, so that the next stage has the whole size budget."""
        if not self._is_empty:
            self.found.present = None
            self.scratch.remove()
        self._is_empty = True

    def take_caveats(self, result: Result) -> str | None:
        """Make a run's caveats the qualification's. Return why its reads may not be the storage's, if so."""
        caveats = [caveat for caveat in result.caveats if caveat.kind not in _EXPECTED_CAVEATS]
        caveats = [replace(each, inconclusive=False) if each.kind == "interrupted" else each for each in caveats]
        self.driver.record.caveats = one_of_each([*self.driver.record.caveats, *caveats])
        return next((each.text for each in caveats if each.inconclusive and each.kind != "client-cache"), None)

    def count(self, result: Result, load: str, experiment: bool = False) -> Evidence | None:
        """Let a run's reads count towards the peak, the limit and the caveats. `load` says what it read."""
        if evidence := result.limit_evidence:
            evidence.doubtful = bool(self.take_caveats(result))
            self.weigh(evidence, load, experiment)
        return evidence

    def weigh(self, evidence: Evidence, load: str, experiment: bool = False) -> None:
        found = self.found
        (found.experiments if experiment else found.other_loads).append(evidence)
        if found.experiments:
            self.driver.record.conclusion = name_limit(found.experiments, found.other_loads)
        self.have_read(evidence.read_bytes_per_s, load)

    def have_read(self, bytes_per_s: float | None, load: str) -> float | None:
        """Raise the peak to this rate, and return the rate. Every read rate that is reported comes through here."""
        figures = self.found.metrics
        if bytes_per_s and bytes_per_s > (figures.read_bytes_per_s or 0):
            figures.read_bytes_per_s, figures.peak_load = bytes_per_s, load
        return bytes_per_s

    def have_written(self, bytes_per_s: float | None, load: str) -> float | None:
        figures = self.found.metrics
        if bytes_per_s and bytes_per_s > (figures.write_bytes_per_s or 0):
            figures.write_bytes_per_s, figures.peak_write_load = bytes_per_s, load
        return bytes_per_s

    def repeated_by(self, figure: str, *runs: RunOptions | str) -> None:
        """Note the commands that repeat a figure. They work in a folder of their own, which `clean` can remove."""
        lines = (each if isinstance(each, str) else commands.of_run(each) for each in runs)
        own = f"{self.scratch.folder.rpartition('/')[0]}/feedbench-repeat"
        self.found.commands[figure] = [line.replace(self.scratch.folder, own) for line in lines]
