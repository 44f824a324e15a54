"""The settings of a KV cache run, and what it shares with that of a replay."""

from typing import Any, ClassVar

from msgspec.structs import replace

from feedbench.engine.plan.group import USUAL_MOST_BYTES, USUAL_SHARE_OF_FREE, Group
from feedbench.workloads.kvcache import keys
from feedbench.workloads.kvcache.settings import REST_S, KvWorkload, Setting
from feedbench.workloads.rules.facts import Facts, Unofficial
from feedbench.workloads.units import counted, duration


class EntryGroup(Group, frozen=True, kw_only=True):
    """A job whose ranks each keep entries in a folder of their own, and never wait for each other while they work."""

    shares_steps: ClassVar[bool] = True
    step_title: ClassVar[str] = "Served"

    @property
    def id_part(self) -> str:
        return f"{self.job}-{self.model}"

    @property
    def given_folder(self) -> str:
        return self.folder

    @property
    def in_use(self) -> str:
        return f"Another run is using the cache in {self.folder}. Wait, or choose another --cache-dir."

    @property
    def removes_its_files(self) -> bool:
        return not self.follows_rules

    def usual_capacity_bytes(self, free_bytes: float) -> float:
        """Return what a rank may keep if no capacity was given. `free_bytes` is its share of the free space."""
        # Upstream lets every rank count on 95% of all the free space, so that two of them fill the disk.
        if self.follows_rules:
            return 0.95 * free_bytes
        return min(USUAL_MOST_BYTES / self.ranks, USUAL_SHARE_OF_FREE * free_bytes)

    def rank_folder(self, rank: int) -> str:
        return f"{self.folder}/rank_{rank}"

    def entry_name(self, key: int) -> str:
        return keys.name(key)

    def file_path(self, rank: int, file: int) -> str:
        return f"{self.rank_folder(rank)}/{self.entry_name(file)}"

    def choices(self) -> dict[str, Any]:
        return super().choices() | {"direct": self.target.direct}

    def conflict_with(self, other: Group) -> str | None:
        return self.in_use if isinstance(other, EntryGroup) and other.folder == self.folder else None


class KvGroup(EntryGroup, frozen=True, kw_only=True):
    scored: ClassVar[bool] = True

    job: str = "kvcache"
    workload: KvWorkload

    @property
    def title(self) -> str:
        first, *others = self.workload.settings
        what = (
            "options 1 to 3"
            if others
            else first.name
            if first.option
            else f"{first.model}, {counted(first.users, 'user')}"
        )
        return f"KV cache, {what}, {counted(self.ranks, 'rank')}"

    @property
    def rests(self) -> bool:
        return self.submission.mode == "closed"

    @property
    def trials(self) -> list[tuple[Setting, float]]:
        """Each trial's setting, and the rest before it. The one after the last trial would change no figure."""
        workload = self.workload
        found: list[tuple[Setting, float]] = []
        for setting in workload.settings:
            for trial in range(workload.trials):
                before_s = REST_S + bool(found) * (REST_S + (0 if trial else workload.inter_option_delay_s))
                found.append((setting, before_s * self.rests))
        return found

    @property
    def planned_s(self) -> float:
        return self.planned_after_s(0)

    @property
    def length(self) -> str:
        return f"{duration(self.planned_s)}, and each trial's wait for the requests under way"

    def planned_after_s(self, epoch: int | None) -> float:
        return sum(rest_s + self.workload.duration_s for _, rest_s in self.trials[epoch or 0 :])

    def position(self, epoch: int | None, step: int | None, steps: int | None) -> list[str]:
        """Say how far the run has come. Its epochs are its trials, counted through all the settings."""
        number, trial = divmod((epoch or 1) - 1, self.workload.trials)
        where = f"{self.workload.settings[number].name}  trial {trial + 1}/{self.workload.trials}"
        return [where, f"{counted(step or 0, 'request')} served"]

    def facts(self) -> Facts:
        other = Unofficial(
            "direct I/O and object storage are not in this benchmark", "Use a file system, without --o-direct."
        )
        unofficial = other if self.target.direct or not self.target.backend.is_mounted else None
        facts = self._facts_under("kvcache")
        return replace(facts, rests=self.rests, unofficial=facts.unofficial or unofficial)


GROUP = KvGroup
