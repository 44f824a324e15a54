"""A plan as a person states it: the options and parameters that were set, as text."""

from collections.abc import Container
from typing import Any, NamedTuple

from feedbench.engine.options.run_options import OPTIONS, RunOptions
from feedbench.workloads.errors import Refusal
from feedbench.workloads.words import sentence

MEMORY = OPTIONS["host_memory_bytes"].name


class SavedPlan(NamedTuple):
    """The planner's form edits one of these, and --plan reads one from a file."""

    job: str
    # Under the flags' names. What is empty is left to its default.
    settings: dict[str, str]
    params: dict[str, str]

    def with_settings(self, settings: dict[str, str]) -> "SavedPlan":
        return self._replace(settings=self.settings | settings)

    def with_params(self, params: dict[str, str]) -> "SavedPlan":
        return self._replace(params=self.params | params)

    def flags(self, groups: Container[str], rank_flag: str | None) -> list[list[str]]:
        """Return the words of each option that is in one of these groups."""
        if any(host.startswith("-") for host in self.settings.get("hosts", "").split()):
            raise Refusal("A host's name cannot begin with a dash.")
        options = [option for option in OPTIONS.values() if option.group in groups]
        found = [option.to_words(text) for option in options if (text := self.settings.get(option.name))]
        if rank_flag and (text := self.settings.get("ranks")):
            found.append(OPTIONS["ranks"]._replace(name=rank_flag[2:]).to_words(text))
        return [*filter(None, found), *([["--params", *self._pairs]] if self._pairs else [])]

    def options(self, groups: Container[str]) -> RunOptions:
        """Read the options that are in one of these groups."""
        found: dict[str, Any] = {}
        for field, option in OPTIONS.items():
            if (option.group in groups or field == "ranks") and (text := self.settings.get(option.name)):
                try:
                    found[field] = option.from_text(text)
                except ValueError as error:
                    raise Refusal(sentence(str(error))) from None
        return RunOptions(job=self.job, params=self._pairs, **found).with_variables()

    @property
    def _pairs(self) -> tuple[str, ...]:
        return tuple(f"{key}={text}" for key, text in self.params.items() if text)
