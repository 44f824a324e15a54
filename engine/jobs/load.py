"""A load, as the command line and the planner see it: its commands, its options, and how they become a group."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Generic, Literal, NamedTuple, TypeVar

from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.plan.group import Group
from feedbench.workloads import units

if TYPE_CHECKING:
    from feedbench.engine.jobs.metrics import Row
    from feedbench.engine.telemetry.snapshot import Snapshot

AnyGroup = TypeVar("AnyGroup", bound=Group)
AnyOptions = TypeVar("AnyOptions", bound=RunOptions)
# The sets of options that a command takes. Each option names its set where it is declared.
SIZING = ("model", "workload", "direct", "hosts", "rules")
RUNNING = ("model", "workload", "direct", "hosts", "launch", "keys", "results", "stalls", "label")
UNDER_RULES = (*RUNNING, "reading", "rules", "official", "series", "loops")
PROCESSES = ("--num-processes", "-np")
PREVIEW_SUMMARY = "show a plan, its verdict and its official command"


class JobCommand(NamedTuple):
    """`feedbench FAMILY VERB`."""

    family: str
    verb: str
    summary: str
    rank_flags: tuple[str, ...]
    option_sets: tuple[str, ...]
    action: Literal["size", "start", "preview", "search", "sweep"] = "start"
    # A field of the options that is given as a path with no flag.
    operand: str | None = None


class Draft(NamedTuple):
    """A group from the options alone, before any host or storage has been looked at."""

    group: Group
    # The dotted keys that were set outright.
    given: list[str]
    # Without one, the target's folder is only a stand-in.
    has_folder: bool
    host_count: int = 1


class Load(ABC, Generic[AnyOptions, AnyGroup]):
    name: str
    commands: tuple[JobCommand, ...]
    options_type: type[AnyOptions]
    # The flag that names the storage under test, less its dashes.
    folder_option: str
    # The names of the preflight checks that only this load has.
    check_names: tuple[str, ...] = ()
    # Unless a count is given, each host gets one rank.
    ranks_follow_hosts = False
    # It can do its work again and again, as a group of a mix has to.
    repeats = True

    @abstractmethod
    def models(self) -> list[str]: ...

    @abstractmethod
    def draft(self, options: AnyOptions, default_ranks: int, notify: Notify) -> Draft:
        """Build the load's own part of a group. Planning adds the hosts, the launcher and the division."""

    def rows(self, group: AnyGroup) -> "list[Row]":
        """Return the figures that a dry run shows above the settings."""
        return []

    def live_panel(self, group: AnyGroup, seen: "Snapshot") -> "tuple[str, list[Row]]":
        """Return the title and rows of the live screen's middle panel, for a load that has no AU."""
        moved = [("read", seen.totals.read_bytes), ("written", seen.totals.written_bytes)]
        return "Job", [(label, units.size(count)) for label, count in moved]

    @property
    def start_command(self) -> JobCommand:
        return next(command for command in self.commands if command.action == "start")

    def folder_of(self, options: AnyOptions) -> str | None:
        folder = getattr(options, self.folder_option.replace("-", "_"))
        return str(folder) if folder else None
