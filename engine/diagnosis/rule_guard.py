"""Keep a bug in one rule of the diagnosis from ending a run."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from feedbench.engine.system.logs import log

Arguments = ParamSpec("Arguments")
Seen = TypeVar("Seen")


class RuleGuard:
    """Calls a diagnosis rule. One with a bug must cost its own findings, and not the hours of a run."""

    def __init__(self) -> None:
        # The names of the rules that have raised an exception.
        self.broken: list[str] = []

    def __call__(
        self, rule: Callable[Arguments, Seen], *args: Arguments.args, **named: Arguments.kwargs
    ) -> Seen | None:
        try:
            return rule(*args, **named)
        except Exception:
            if (name := f"{rule.__module__.rpartition('.')[2]}.{rule.__name__}") not in self.broken:
                self.broken.append(name)
                log.exception("The diagnosis rule %s failed, and is left out.", name)
            return None
