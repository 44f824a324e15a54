"""Somebody else's job: one that we start for them, or one that is already running."""

import re
import shlex
from typing import ClassVar

from feedbench.engine.plan.subject import Subject


class WatchedJob(Subject, frozen=True, kw_only=True):
    counts_requests: ClassVar[bool] = False
    shows_output: ClassVar[bool] = True

    job: str = "watch"
    # Its secrets are blanked, so it is for showing only.
    command: tuple[str, ...]
    pid: int | None = None
    adds_environment: bool = True
    # How long a job that shows no sign of a fault may make no progress before that is critical.
    quiet_limit_s: float = 60
    # If the job is mlpstorage: the folder of its results, and whether a run that succeeds leaves a summary there.
    official_results: str | None = None
    leaves_summary: bool = False
    step_pattern: str | None = None
    # What the watcher has no right to see, as sentences.
    unseen: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"watch {f'pid {self.pid}: ' if self.pid else ''}{shlex.join(self.command)}"

    @property
    def id_part(self) -> str:
        return "watch-" + re.sub(r"[^A-Za-z0-9_.]+", "_", self.command[0].rpartition("/")[2])[:24]
