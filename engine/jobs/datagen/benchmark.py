"""mlpstorage's command for a generation."""

from feedbench.engine.jobs.benchmark import Benchmark, OfficialWords
from feedbench.engine.jobs.datagen.group import DatagenGroup
from feedbench.engine.jobs.dataset.official import official_words


class Generation(Benchmark[DatagenGroup]):
    def official_words(self, group: DatagenGroup, storage: str) -> OfficialWords:
        return official_words(group, "datagen", storage, ["--num-processes", str(group.ranks)])


BENCHMARK = Generation()
