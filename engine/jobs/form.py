"""A job's form in the planner: its fields, and the changes that the planner makes to a plan. Nothing here draws."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple

from feedbench.engine import jobs
from feedbench.engine.jobs.load import AnyGroup, Load
from feedbench.engine.options.option import Option
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.options.saved_plan import MEMORY, SavedPlan
from feedbench.workloads import params, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.words import sentence


class Field(NamedTuple):
    # An option, a parameter's dotted key, `job`, or `params` for all other parameters.
    name: str
    label: str
    hint: str
    choices: tuple[str, ...] = ()
    # The CLOSED rules leave no choice here.
    fixed: bool = False


class Figure(NamedTuple):
    label: str
    text: str
    # It stands in the way of the run.
    troubling: bool = False


class Site(NamedTuple):
    """What a look at the storage found."""

    free_bytes: int | None
    obstacle: str | None


class Generation(NamedTuple):
    """The job that writes what a plan reads."""

    options: RunOptions
    description: str
    # The data is not there, and nothing else is in its place.
    needed: bool


class Form(ABC, Generic[AnyGroup]):
    # For the question that the planner asks before it starts a series.
    series_hint = ""
    generates = False

    def __init__(self, load: Load[Any, AnyGroup]) -> None:
        self.load = load
        self._options: list[Option] = list(load.options_type.declared().values())

    @abstractmethod
    def own_fields(self, saved: SavedPlan) -> list[Field]: ...

    @abstractmethod
    def first_plan(self, folder: str) -> SavedPlan:
        """Return a small plan that this host can run at once."""

    @abstractmethod
    def shortened(self, saved: SavedPlan, group: AnyGroup) -> SavedPlan:
        """Return the plan cut to about ten seconds."""

    @abstractmethod
    def closed(self, saved: SavedPlan, group: AnyGroup) -> SavedPlan:
        """Return the nearest plan that fits CLOSED. Only the choice of file systems is left to the user."""

    @abstractmethod
    def figures(self, group: AnyGroup, site: Site | None) -> list[Figure]:
        """Say what the plan needs and takes. `site` is None until the storage has been looked at."""

    def generation(self, saved: SavedPlan, group: AnyGroup, site: Site | None) -> Generation | None:
        return None

    def fields(self, saved: SavedPlan) -> list[Field]:
        names = tuple(filter(jobs.form_of, jobs.NAMES))
        taken = self.load.start_command.option_sets
        shared = [_field(option) for option in self._options if option.label and option.set in taken]
        return [Field("job", "Job", "The benchmark to run.", names), *self.own_fields(saved), *shared]

    def value(self, saved: SavedPlan, name: str) -> str:
        if name == "params":
            return " ".join(f"{key}={text}" for key, text in self._other_params(saved).items())
        return saved.job if name == "job" else (saved.params if "." in name else saved.settings).get(name, "")

    def changed(self, saved: SavedPlan, name: str, text: str) -> SavedPlan:
        if name == "job":
            kept = {key: saved.settings.get(key, "") for key in ("hosts", MEMORY, "results-dir")}
            return form_of(text).first_plan(saved.settings.get(self.load.folder_option, "")).with_settings(kept)
        if name == "params":
            others = self._other_params(saved)
            kept = {key: value for key, value in saved.params.items() if key not in others}
            return saved._replace(params=kept | params.split(text.split()))
        return saved.with_params({name: text}) if "." in name else saved.with_settings({name: text})

    def asking_for_closed(self, saved: SavedPlan) -> SavedPlan:
        """Ask for the CLOSED division, and clear the options that it does not allow or decides itself."""
        cleared = [*(option.name for option in self._options if option.fixed), "drop-caches", "allow-invalid-params"]
        return saved.with_settings({"division": "closed"} | dict.fromkeys(cleared, ""))

    def memory_figure(self, group: AnyGroup) -> Figure:
        needed = max(group.placement.ranks_per_host) * jobs.preflight_of(group.job).footprint(group).memory_bytes
        held = group.placement.memory_bytes / len(group.placement.ranks_per_host)
        return Figure("Memory", f"{units.size(needed)} of {units.size(held)} per host", needed > held)

    def command_line(self, saved: SavedPlan) -> list[str]:
        """Return the words after `feedbench` that run a saved plan."""
        command = self.load.start_command
        flags = saved.flags(self.load.options_type, command.option_sets, command.rank_flags[0])
        return [command.family, command.verb, *(word for words in flags for word in words)]

    def _other_params(self, saved: SavedPlan) -> dict[str, str]:
        own = {field.name for field in self.own_fields(saved)}
        return {key: text for key, text in saved.params.items() if key not in own}


def form_of(job: str) -> Form[Any]:
    if not (form := jobs.form_of(job)):
        raise Refusal(f"The planner has no form for a {job} job. Start it from the command line.")
    return form


def options_of(saved: SavedPlan) -> RunOptions:
    """Read those of a saved plan's options that its job takes."""
    load = jobs.load_named(saved.job)
    return saved.options(load.options_type, load.start_command.option_sets)


def space_figure(needed: float, site: Site | None) -> Figure:
    free = site.free_bytes if site else None
    text = f"{units.size(needed)} needed" + (f", {units.size(free)} free" if free is not None else "")
    short = free is not None and needed > free
    return Figure("Space", text + ": too little" * short, short)


def _field(option: Option) -> Field:
    choices = {"switch": ("yes",), "toggle": ("yes", "no")}.get(option.shape, option.choices)
    # The empty choice already stands for the default.
    choices = ("", *(choice for choice in choices if choice != option.default)) if choices else ()
    return Field(
        option.name, option.label or "", sentence(option.help.partition(" (default")[0]), choices, option.fixed
    )
