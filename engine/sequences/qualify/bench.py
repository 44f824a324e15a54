"""What every stage of a qualification uses: its clock, its runs and its datasets."""

import time
from typing import Any

from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.diagnosis.limit import name_limit
from feedbench.engine.jobs.metrics import Status, one_of_each
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.plan.group import Group
from feedbench.engine.planning import planner
from feedbench.engine.records.qualification import Qualification
from feedbench.engine.records.result import Result
from feedbench.engine.sequences.driver import Driver
from feedbench.engine.sequences.qualify.intent import PEAK_MODEL
from feedbench.engine.sequences.qualify.scratch import Scratch
from feedbench.engine.system.logs import log
from feedbench.engine.telemetry.evidence import Evidence
from feedbench.workloads import catalog, units

# About what it takes to plan, start and end a run.
OVERHEAD_S = 3.0
# A dataset that is no model's. Each of its files is one request of the largest size, so it takes few opens.
LARGE_FILES, _LARGE_FILE_BYTES = "large", 4 * units.MIB
# The formats' framing, and the files' last blocks.
_PADDING = 1.03


class Ended(Exception):
    """The qualification cannot go on."""

    def __init__(self, status: Status, message: str) -> None:
        self.status, self.message = status, message


class Bench:
    def __init__(self, driver: Driver, options: RunOptions, group: Group, found: Qualification) -> None:
        self._driver, self._options, self.found = driver, options, found
        self.scratch, self.hosts = Scratch(found.brief.data_dir, group), len(group.placement.ranks_per_host)
        self.budget_s = found.brief.time_budget_s
        # The checks before this process began count too.
        self._started_s = time.monotonic() - OVERHEAD_S
        self.endpoints = len(group.target.endpoints)

    def at(self, share: float) -> float:
        """Return the time at which this share of the budget is spent."""
        return self._started_s + share * self.budget_s

    def options(self, job: str, **changes: Any) -> RunOptions:
        return jobs.options_for(job, self._options, o_direct=self.found.direct, **changes)

    def run(self, options: RunOptions, caption: str, until_s: float) -> Result:
        """Make one run. If it is not over by `until_s`, it is cut short and comes back as stopped."""
        group = planner.make(options, log.info).group
        if self._driver.stop_asked:
            raise Ended("stopped", "Stopped on request.")
        spent = f"{units.clock(time.monotonic() - self._started_s)} of {units.clock(self.budget_s)}"
        result = self._driver.run(group, f"{caption} (at {spent})", until_s)
        if self._driver.stop_asked or (result.status == "stopped" and time.monotonic() < until_s):
            raise Ended("stopped", f"Stopped on request, at {caption}.")
        if result.status in ("failed", "stalled"):
            raise Ended(result.status, f"Ended at {caption}: {result.message}")
        return result

    def count(self, result: Result, load: str, experiment: bool = False) -> Evidence | None:
        """Let a run's reads count towards the peak, the limit and the caveats. `load` says what it read."""
        found, record, evidence = self.found, self._driver.record, result.limit_evidence
        if not evidence:
            return None
        # Its trials are meant to be short, and each is held to the rate that it got.
        caveats = [caveat for caveat in result.caveats if caveat.kind not in ("short-run", "slow-client")]
        caveats = [replace(each, inconclusive=False) if each.kind == "interrupted" else each for each in caveats]
        evidence.doubtful = any(caveat.inconclusive for caveat in caveats)
        record.caveats = one_of_each([*record.caveats, *caveats])
        (found.experiments if experiment else found.other_loads).append(evidence)
        if found.experiments:
            record.conclusion = name_limit(found.experiments, found.other_loads)
        self.raise_peak(evidence.read_bytes_per_s, load)
        return evidence

    def raise_peak(self, bytes_per_s: float | None, load: str) -> None:
        figures = self.found.metrics
        if bytes_per_s and bytes_per_s > (figures.read_bytes_per_s or 0):
            figures.read_bytes_per_s, figures.peak_load = bytes_per_s, load

    def finish(self, stage: str) -> None:
        self.found.done.append(stage)
        self._driver.save()

    def generate(self, name: str, files: int, ranks: int, until_s: float) -> Result:
        """Generate a dataset. `name` is a model's, or LARGE_FILES."""
        options = self._on_dataset("datagen", name, files, min(ranks, max(self.hosts, files)), ())
        return self.run(options, f"generating {units.counted(files, f'{name} file')}", until_s)

    def reading(
        self, model: str, ranks: int, seconds: float, settings: dict[str, int], flat_out: bool = False
    ) -> RunOptions:
        # Each run reads in an order of its own, so that it does not find the last one's files in a server's cache.
        words = (*(f"{key}={value}" for key, value in settings.items()), "reader.file_shuffle=random")
        options = self._on_dataset("training", model, self.found.files[model], ranks, words)
        return replace(options, duration=seconds, flat_out=flat_out)

    def files_within(self, model: str, size: float) -> int:
        return int(size / _PADDING / file_bytes(model))

    def folder_of(self, model: str, files: int) -> str:
        return f"{self.scratch.folder}/{model}-{files}"

    def _on_dataset(self, job: str, model: str, files: int, ranks: int, words: tuple[str, ...]) -> RunOptions:
        # With few files, the mean of random sizes would be far from the workload's, and so would the demand.
        sized: tuple[str, ...] = (f"dataset.num_files_train={files}", "dataset.record_length_bytes_stdev=0")
        folder = self.folder_of(model, files)
        if model == LARGE_FILES:
            model, sized = PEAK_MODEL, (*sized, f"dataset.record_length_bytes={_LARGE_FILE_BYTES}")
        return self.options(job, model=model, ranks=ranks, data_dir=folder, params=sized + words)


def file_bytes(model: str) -> float:
    if model == LARGE_FILES:
        return _LARGE_FILE_BYTES
    dataset = catalog.workload(model, catalog.accelerators(model)[0]).dataset
    return dataset.record_bytes * dataset.num_samples_per_file
