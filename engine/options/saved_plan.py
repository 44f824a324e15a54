"""A plan as a person states it: the options and parameters that were set, as text."""

from collections.abc import Container
from typing import Any, NamedTuple

from feedbench.engine.options.run_options import RunOptions
from feedbench.workloads.errors import Refusal
from feedbench.workloads.words import sentence

MEMORY = RunOptions.declared()["host_memory_bytes"].name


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

    def flags(
        self, options_type: type[RunOptions], option_sets: Container[str], rank_flag: str | None
    ) -> list[list[str]]:
        """Return the words of each option that is in one of these sets."""
        if any(host.startswith("-") for host in self.settings.get("hosts", "").split()):
            raise Refusal("A host's name cannot begin with a dash.")
        options = [option for option in options_type.declared().values() if option.set in option_sets]
        found = [option.to_words(text) for option in options if (text := self.settings.get(option.name))]
        if rank_flag and (text := self.settings.get("ranks")):
            found.append(options_type.declared()["ranks"]._replace(name=rank_flag[2:]).to_words(text))
        return [*filter(None, found), *([["--params", *self._pairs]] if self._pairs else [])]

    def options(self, options_type: type[RunOptions], option_sets: Container[str]) -> RunOptions:
        """Read the options that are in one of these sets."""
        found: dict[str, Any] = {}
        for field, option in options_type.declared().items():
            if (option.set in option_sets or field == "ranks") and (text := self.settings.get(option.name)):
                try:
                    found[field] = option.from_text(text)
                except ValueError as error:
                    raise Refusal(sentence(str(error))) from None
        return options_type.among(found | {"job": self.job, "params": self._pairs}).with_variables()

    @property
    def _pairs(self) -> tuple[str, ...]:
        return tuple(f"{key}={text}" for key, text in self.params.items() if text)
