"""Work out the figures of a model's generation, which are those of a dataset's."""

from feedbench.engine.jobs.datagen.collector import WritingCollector
from feedbench.engine.jobs.modelgen.group import ModelGenGroup
from feedbench.workloads import units


class ModelGenCollector(WritingCollector[ModelGenGroup]):
    def message(self, files: int) -> str:
        group = self.group
        return f"{group.folder} holds {group.model}: {units.size(group.total_bytes)} in {units.counted(files, 'file')}."


COLLECTOR = ModelGenCollector
