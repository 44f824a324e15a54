"""What a run follows: a group of our own ranks, or somebody else's job."""

from typing import Any, ClassVar

from msgspec import Struct

from feedbench.engine.launch.placement import Placement
from feedbench.workloads.rules.facts import Facts
from feedbench.workloads.rules.verdict import Verdict, judge


class Mixing(Struct, frozen=True, kw_only=True):
    """A group's part in a mix."""

    name: str
    # It waits for the mix's signal, and then this long. After that it repeats its work for `span_s`.
    start_after_s: float = 0
    span_s: float
    # This run is its baseline.
    alone: bool = False


class Subject(Struct, frozen=True, kw_only=True):
    # It is a benchmark, whose result the rules place in a division.
    scored: ClassVar[bool] = False
    # Its ranks emulate accelerators, so it has an accelerator utilisation.
    has_au: ClassVar[bool] = False
    # Its ranks count and time each of their requests. Otherwise only the kernel's counters tell what they do.
    counts_requests: ClassVar[bool] = True
    # What it prints is the user's own, and is passed on.
    shows_output: ClassVar[bool] = False
    # The titles of the throughput graph and of the column of steps.
    verb: ClassVar[str] = "I/O"
    step_title: ClassVar[str] = "Step"
    # Its ranks divide the steps between them. Otherwise each rank takes every step.
    shares_steps: ClassVar[bool] = False

    # The name of a load, or "watch".
    job: str
    placement: Placement = Placement()
    # A node-local cache: ours in training, and the job's own under `watch`.
    cache_dir: str | None = None
    cache_bytes: int | None = None
    mixing: Mixing | None = None

    @property
    def group_name(self) -> str | None:
        return self.mixing.name if self.mixing else None

    @property
    def has_neighbours(self) -> bool:
        """Whether other groups run beside it, so that a host's counters are not its own."""
        return bool(self.mixing and not self.mixing.alone)

    @property
    def title(self) -> str:
        return self.job

    @property
    def id_part(self) -> str:
        """The part of a run's id that names the workload."""
        return self.job

    @property
    def steps(self) -> int | None:
        return None

    @property
    def step_s(self) -> float:
        """How long a rank is meant to go without any sign of progress."""
        return 0

    @property
    def au_threshold_percent(self) -> float | None:
        return None

    @property
    def demanded_bytes_per_s(self) -> float | None:
        """What all ranks together would read if no step ever waited."""
        return None

    def position(self, epoch: int | None, step: int | None, steps: int | None) -> list[str]:
        """Say how far a run has come, as in "epoch 2" and "step 40/100"."""
        unit = "file" if self.shares_steps else "step"
        counted = [] if step is None else [f"{unit} {step:,}" + (f"/{steps:,}" if steps else "")]
        return [f"epoch {epoch}", *counted] if epoch else counted

    def choices(self) -> dict[str, Any]:
        """Return the choices that change the load, and that no rule or workload has a key for."""
        return {}

    def verdict(self) -> Verdict | None:
        """Judge it by the rules before it runs, if any rules apply."""
        return judge(facts) if (facts := self.facts()) else None

    def facts(self) -> Facts | None:
        """Return what the rules ask about, or None if no rules apply to this job."""
        return None
