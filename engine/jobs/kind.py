"""What a kind of job supplies. Parts that take time to import are behind methods, to keep --help fast."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.options.saved_plan import SavedPlan
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan

if TYPE_CHECKING:
    from feedbench.engine.jobs.collector import Collector
    from feedbench.engine.jobs.form import Form
    from feedbench.engine.jobs.metrics import Metrics, Row
    from feedbench.engine.jobs.preflight import Preflight
    from feedbench.engine.telemetry.snapshot import Snapshot
    from feedbench.workloads.rules.verdict import Verdict

JobPlan = TypeVar("JobPlan", bound=OwnPlan)
# The groups of options that a command takes.
SIZING = ("plan", "hosts", "storage", "results")
RUNNING = (*SIZING, "running", "stalls", "label")
PROCESSES = ("--num-processes", "-np")
PREVIEW_SUMMARY = "show a plan, its verdict and its official command"


class JobCommand(NamedTuple):
    """`feedbench FAMILY VERB`."""

    family: str
    verb: str
    summary: str
    rank_flags: tuple[str, ...]
    groups: tuple[str, ...] = RUNNING
    action: Literal["size", "start", "preview", "search", "sweep"] = "start"
    # A field of `RunOptions` that is given as a path with no flag.
    operand: str | None = None


class Draft(NamedTuple):
    """A plan from the options alone, before any host or storage has been looked at."""

    plan: OwnPlan
    # The dotted keys that were set outright.
    given: list[str]
    # Without one, the plan's folder is only a stand-in.
    has_folder: bool
    host_count: int = 1


class SizeAnswer(NamedTuple):
    """What `datasize` says."""

    verdict: "Verdict"
    message: str
    rows: list[tuple[str, ...]]
    notes: list[str]
    # Its fields are those of the JSON.
    figures: Struct


class OfficialWords(NamedTuple):
    """A job's own part of an `mlpstorage` command."""

    words: list[str]
    params: dict[str, Any]


class OfficialStep(NamedTuple):
    """One command of the official tool's whole sequence."""

    comment: str
    plan: OwnPlan
    times: int = 1
    # It is the plan's `datasize`, and not its run.
    sizing: bool = False


class JobKind(ABC, Generic[JobPlan]):
    name: str
    commands: tuple[JobCommand, ...]
    # The flag that names the storage under test, less its dashes.
    folder_option = "data-dir"
    # The names of the preflight checks that only this kind has.
    check_names: tuple[str, ...] = ()
    # The fields of `RunOptions` that are in its commands' groups but do nothing for it. Its help leaves them out.
    unused_options: tuple[str, ...] = ()
    series_drops_caches = False
    # Unless a count is given, each host gets one rank.
    ranks_follow_hosts = False

    @abstractmethod
    def models(self) -> list[str]: ...

    @abstractmethod
    def draft(self, options: RunOptions, default_ranks: int, notify: Notify) -> Draft:
        """Build the kind's own fields of a plan. Planning adds the hosts, the launcher and the division."""

    @abstractmethod
    def preflight(self) -> "Preflight[JobPlan]": ...

    @abstractmethod
    def collector(self, plan: JobPlan) -> "Collector[JobPlan]": ...

    @abstractmethod
    def metrics_type(self) -> "type[Metrics]": ...

    def form(self) -> "Form[JobPlan] | None":
        """Return the planner's form, if the console can plan this job."""
        return None

    def plan_rows(self, plan: JobPlan) -> "list[Row]":
        """Return the figures that `configview` shows above the settings."""
        return []

    def plan_fields(self, plan: JobPlan) -> dict[str, Any]:
        """Return what the JSON of `configview` has besides the plan."""
        return {}

    def pinned_settings(self, plan: JobPlan) -> dict[str, str]:
        """Return the options that pin what a run settled for itself, where the usual ones would not repeat it."""
        return {}

    def live_panel(self, plan: JobPlan, seen: "Snapshot") -> "tuple[str, list[Row]]":
        """Return the title and rows of the live screen's middle panel, for a job that has no AU."""
        moved = [("read", seen.totals.read_bytes), ("written", seen.totals.written_bytes)]
        return "Job", [(label, units.size(count)) for label, count in moved]

    def series(self, plan: JobPlan) -> list[tuple[JobPlan, str]]:
        """Return the plan and caption of each run that the rules ask for."""
        raise Refusal(f"--series is for a benchmark run. The rules ask for no series of {self.name} runs.")

    def size(self, drafted: Draft, options: RunOptions, notify: Notify) -> SizeAnswer:
        """Answer `datasize`. A kind with a command whose action is "size" overrides this."""
        raise NotImplementedError

    def write_trial(self, options: RunOptions) -> RunOptions:
        """Return options with which `doctor` can try the storage when no workload was named."""
        return replace(options, model=self.models()[0])

    def official_words(self, plan: JobPlan, storage: str, memory: list[str]) -> OfficialWords | None:
        """Return None if mlpstorage has no such job. `storage` is its word for the kind of storage."""
        return None

    def official_steps(self, plan: JobPlan) -> list[OfficialStep]:
        return [OfficialStep("Run the benchmark.", plan)]

    def official_size_words(self, plan: JobPlan, memory: list[str]) -> list[str]:
        """Return its own part of mlpstorage's `datasize`. A kind whose official steps have one overrides this."""
        raise NotImplementedError

    def installed_flags(self, plan: JobPlan, help_of: Callable[[list[str]], str], notify: Notify) -> list[str]:
        """Return flags that depend on the installed mlpstorage. `help_of` gives its help for a command."""
        return []

    @property
    def start_command(self) -> JobCommand:
        return next(command for command in self.commands if command.action == "start")

    def folder_of(self, options: RunOptions) -> str | None:
        folder: str | None = getattr(options, self.folder_option.replace("-", "_"))
        return folder

    def options_of(self, saved: SavedPlan) -> RunOptions:
        """Read those of a saved plan's options that this job takes. The plan may be another job's."""
        return saved._replace(job=self.name).options(self.start_command.groups)

    def command_line(self, saved: SavedPlan) -> list[str]:
        """Return the words after `feedbench` that run a saved plan."""
        command = self.start_command
        flags = saved.flags(command.groups, command.rank_flags[0])
        return [command.family, command.verb, *(word for words in flags for word in words)]
