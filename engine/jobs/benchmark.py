"""What a load has if it is one of MLPerf Storage's: a size, the rules' series, and a command of the official tool."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.jobs.load import AnyGroup
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.plan.group import Group
from feedbench.workloads.rules.verdict import Verdict
from feedbench.workloads.units import GIB


class SizeAnswer(NamedTuple):
    """What `datasize` says."""

    verdict: Verdict
    message: str
    rows: list[tuple[str, ...]]
    notes: list[str]
    # Its fields are those of the JSON.
    figures: Struct


class OfficialWords(NamedTuple):
    """A load's own part of an `mlpstorage` command."""

    words: list[str]
    params: dict[str, Any]


class OfficialStep(NamedTuple):
    """One command of the official tool's whole sequence."""

    comment: str
    group: Group
    times: int = 1
    # The words of its `datasize`, if it is that and not a run.
    sizing: list[str] | None = None


class Benchmark(ABC, Generic[AnyGroup]):
    series_drops_caches = False

    @abstractmethod
    def official_words(self, group: AnyGroup, storage: str) -> OfficialWords | None:
        """Return None if mlpstorage has no such job. `storage` is its word for the kind of storage."""

    def official_steps(self, group: AnyGroup) -> list[OfficialStep]:
        return [OfficialStep("Run the benchmark.", group)]

    def installed_flags(self, group: AnyGroup, help_of: Callable[[list[str]], str], notify: Notify) -> list[str]:
        """Return flags that depend on the installed mlpstorage. `help_of` gives its help for a command."""
        return []

    def series(self, group: AnyGroup) -> list[tuple[AnyGroup, str]]:
        """Return the group and caption of each run that the rules ask for."""
        return [(group, "the run")]

    def preview_fields(self, group: AnyGroup) -> dict[str, Any]:
        """Return what the JSON of `configview` has besides the plan."""
        return {}

    def pinned_settings(self, group: AnyGroup) -> dict[str, str]:
        """Return the options that pin what a run settled for itself, where the usual ones would not repeat it."""
        return {}

    def write_trial(self, options: RunOptions) -> RunOptions:
        """Return options with which `doctor` can try the storage when no workload was named."""
        return replace(options, model=jobs.load_named(options.job).models()[0])


def memory_flag(group: Group) -> list[str]:
    placement = group.placement
    return ["--client-host-memory-in-gb", str(max(1, placement.memory_bytes // len(placement.ranks_per_host) // GIB))]
