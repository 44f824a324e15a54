"""A plan holds all that a run will do, and is frozen before it starts. Ranks read no other settings."""

from msgspec import Struct
from msgspec.structs import replace

from feedbench.engine.plan.group import Group
from feedbench.engine.plan.subject import Subject
from feedbench.engine.plan.watched import WatchedJob

VERSION = 2


class Plan(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    # The user's own words for this run.
    label: str | None = None
    # Stop after this long with no progress. 0 is never.
    stall_timeout_s: float = 0
    # Shared by the runs that one command starts.
    sequence: str | None = None
    # It has either groups of our own ranks, or somebody else's job to watch. Each group gets a run of its own.
    groups: tuple[Group, ...] = ()
    watched: WatchedJob | None = None

    @property
    def subject(self) -> Subject:
        return self.watched or self.groups[0]

    def redacted(self) -> "Plan":
        """Return the plan as it is stored and shown, with its secrets blanked."""
        return replace(self, groups=tuple(group.redacted() for group in self.groups))
