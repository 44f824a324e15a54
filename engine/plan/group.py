"""A group: ranks that put one load on one target, from one placement.

Each load has a subclass with its own settings, in its folder under `engine/jobs`. It is a subclass, and not a third
field beside the target and the placement, because nearly all of a load's arithmetic needs the folder and the ranks.
"""

from typing import Any, ClassVar, Literal, Self

from msgspec import Struct, field
from msgspec.structs import replace

from feedbench.engine.plan.subject import Subject
from feedbench.engine.storage.target import Target
from feedbench.engine.system import secrets
from feedbench.workloads.rules.facts import Benchmark, Facts, Unofficial
from feedbench.workloads.units import GIB, MIB

# A job that chooses its own size takes no more than this, and no more than this share of the free space.
USUAL_MOST_BYTES, USUAL_SHARE_OF_FREE = 100 * GIB, 0.5


class Check(Struct, frozen=True):
    """One preflight check, with its numbers."""

    name: str
    outcome: Literal["ok", "warning", "failed", "skipped"]
    detail: str


class Submission(Struct, frozen=True, kw_only=True):
    """What only the MLPerf Storage rules and the official tool ask about."""

    edition: str = ""
    # The division that was asked for.
    mode: Literal["closed", "open", "whatif"] | None = None
    # It goes ahead although it may not fit that division.
    allows_invalid: bool = False
    system_name: str | None = None
    # Overrides that mean nothing to us, but count under the rules.
    ignored: dict[str, str] = {}
    results_dir: str | None = None
    separate_file_systems: bool | None = None
    # The run is one of the rules' series.
    series: bool = False


class Group(Subject, frozen=True, kw_only=True):
    # Hosts that each have storage of their own at the path would spoil the work.
    needs_shared_storage: ClassVar[bool] = False
    # A host's ranks are meant to find each other's reads in the page cache, so direct I/O cannot stand in for eviction.
    shares_page_cache: ClassVar[bool] = False
    # Its ranks mark each piece of their work with `Link.burst`, and pause in between.
    works_in_bursts: ClassVar[bool] = False

    target: Target
    submission: Submission = Submission()
    model: str
    accelerator: str | None = None
    # A struct of the settings that --params can change.
    workload: Any
    # The options that were set, as a saved plan writes them.
    options: dict[str, str] = field(default_factory=dict)
    # How many bytes will be written, less what is there already. None for a load that only reads.
    lacking_bytes: int | None = None
    # The seed of all that is asked to be random.
    random_seed: int = 0
    skipped_checks: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()

    def with_target(self, **changes: Any) -> Self:
        return replace(self, target=replace(self.target, **changes))

    def with_placement(self, **changes: Any) -> Self:
        return replace(self, placement=replace(self.placement, **changes))

    def with_submission(self, **changes: Any) -> Self:
        return replace(self, submission=replace(self.submission, **changes))

    def redacted(self) -> Self:
        how = self.placement.launching
        blanked = self.with_placement(launching=replace(how, params=secrets.redact_own_command(how.params)))
        return blanked.with_submission(ignored=secrets.redact_values(self.submission.ignored))

    @property
    def folder(self) -> str:
        return self.target.folder

    @property
    def ranks(self) -> int:
        return self.placement.ranks

    @property
    def follows_rules(self) -> bool:
        """Whether the load has to be exactly the rules' own."""
        return self.submission.mode in ("closed", "open")

    def outcome_of(self, check: str) -> str | None:
        return next((each.outcome for each in self.checks if each.name == check), None)

    @property
    def reads(self) -> bool:
        """Whether the job reads from the storage at all."""
        return True

    @property
    def writes(self) -> bool:
        return self.lacking_bytes is not None

    @property
    def reads_overlap(self) -> bool:
        """Whether its readers often have the same bytes at once, so that the page cache would answer all but one."""
        return False

    @property
    def removes_its_files(self) -> bool:
        """Whether the ranks remove what they wrote, also after a stop."""
        return False

    @property
    def request_bytes(self) -> int:
        """The size of the largest request."""
        return 4 * MIB

    @property
    def total_bytes(self) -> int | None:
        """The bytes that the whole job moves. Without them, its progress is counted in steps."""
        return None

    @property
    def planned_s(self) -> float | None:
        """How long the job lasts, if the clock ends it and not its work."""
        return self.mixing.span_s if self.mixing else None

    def planned_after_s(self, epoch: int | None) -> float:
        """Return the part of `planned_s` that is still to come, however late this epoch ends."""
        return 0

    @property
    def data_folder(self) -> str:
        """Where the files that are measured lie. It can be a mount of its own, or a link to one."""
        return self.folder

    @property
    def given_folder(self) -> str:
        """The folder as a flag would give it."""
        return self.folder.removesuffix(f"/{self.model}") or "/"

    @property
    def uses_torch(self) -> bool:
        return False

    def distinct_bytes(self, read_bytes: int) -> float:
        """Return how many of the bytes read go by before any is read again, or 0 if that may happen at once."""
        return 0

    def file_path(self, rank: int, file: int) -> str:
        """Name the file that a rank's counters know by this number."""
        return self.folder

    def choices(self) -> dict[str, Any]:
        cache = {"cache_dir": self.cache_dir, "cache_bytes": self.cache_bytes}
        launcher, target = self.placement.launching.kind, self.target
        return {"drop_caches": target.drop_caches, **cache, "launcher": launcher, "scatter": target.scatters}

    def conflict_with(self, other: "Group") -> str | None:
        """Say why this group cannot run beside the other, if it cannot."""
        return None

    def _facts_under(self, rules: Benchmark) -> Facts:
        placement, submission = self.placement, self.submission
        cached = Unofficial("reading through a node-local cache cannot be submitted", "Leave --cache-dir out.")
        mixed = Unofficial("a group of a mix cannot be submitted", "Run its job with its own command.")
        return Facts(
            job=rules,
            edition=submission.edition,
            model=self.model,
            accelerator=self.accelerator,
            workload=self.workload,
            other_keys=submission.ignored,
            ranks=self.ranks if self.scored else None,
            ranks_per_host=placement.ranks_per_host if self.scored else None,
            host_count=len(placement.ranks_per_host),
            memory_bytes=placement.memory_bytes or None,
            host_memory_bytes=[host.memory_bytes for host in placement.hosts if host.memory_bytes] or None,
            data_path=self.folder if self.scored else None,
            results_path=submission.results_dir,
            separate_file_systems=submission.separate_file_systems if self.scored else None,
            unofficial=mixed if self.mixing else cached if self.cache_dir else None,
            caches_cleared=self.target.drop_caches and self.outcome_of("drop-caches") != "warning",
        )
