"""Draft the plan of a job on a training dataset."""

from typing import TYPE_CHECKING, TypeVar

from feedbench.engine.jobs.dataset.group import DatasetGroup
from feedbench.engine.jobs.dlio_options import DatasetOptions
from feedbench.engine.jobs.dlio_settings import DlioSettings, read_settings
from feedbench.engine.jobs.load import Draft, Load
from feedbench.engine.jobs.metrics import Row
from feedbench.engine.launch.placement import Placement
from feedbench.engine.options.run_options import Notify
from feedbench.engine.plan.group import Submission
from feedbench.engine.storage.target import Target
from feedbench.workloads import catalog, dlio, params, units
from feedbench.workloads.workload import Workload

if TYPE_CHECKING:
    from feedbench.engine.telemetry.snapshot import Snapshot

OnDataset = TypeVar("OnDataset", bound=DatasetGroup)
OfDataset = TypeVar("OfDataset", bound=DatasetOptions)


class DatasetLoad(Load[OfDataset, OnDataset]):
    group_type: type[OnDataset]
    folder_option = "data-dir"

    def models(self) -> list[str]:
        return catalog.models()

    def draft(self, options: OfDataset, default_ranks: int, notify: Notify) -> Draft:
        return self.draft_from(settings_of(options, notify), options, default_ranks)

    def draft_from(
        self, settings: DlioSettings, options: OfDataset, default_ranks: int, stand_in: Workload | None = None
    ) -> Draft:
        """Make the draft. `stand_in` is the workload of a model that is neither built in nor given by a file."""
        model, file = settings.model, settings.file
        own = stand_in if model not in catalog.models() else None
        accelerator = options.accelerator_type or (file.accelerator or dlio.CUSTOM if file else None)
        accelerator = accelerator or (dlio.CUSTOM if own else catalog.accelerators(model)[0])
        workload = params.apply(
            file.workload if file else own or catalog.workload(model, accelerator), settings.overrides
        )
        assert isinstance(workload, Workload)
        edition = options.edition or catalog.default_edition(model, accelerator)
        group = self.group_type(
            job=self.name,
            model=model,
            accelerator=accelerator,
            workload=workload,
            target=Target(folder=settings.folder or "DATA_DIR", direct=workload.reader.odirect),
            placement=Placement(ranks=options.ranks or default_ranks),
            submission=Submission(edition=edition, ignored=settings.ignored),
        )
        return Draft(group, settings.given, has_folder=bool(settings.folder))

    def rows(self, group: OnDataset) -> "list[Row]":
        length = ("duration", units.duration(group.duration_s)) if group.duration_s else ("steps", f"{group.steps:,}")
        return [length, ("demand", units.rate(group.demanded_bytes_per_s))]

    def live_panel(self, group: OnDataset, seen: "Snapshot") -> "tuple[str, list[Row]]":
        writes = group.lacking_bytes is not None
        done = ("written", seen.totals.written_bytes) if writes else ("read", seen.totals.read_bytes)
        free = min((host.disk_free_bytes for host in seen.hosts if host.disk_free_bytes is not None), default=None)
        sizes = [("size", group.dataset_bytes), done, *([("free", free)] if free else [])]
        return "Dataset", [(label, units.size(count)) for label, count in sizes]


def settings_of(options: DatasetOptions, notify: Notify, default_model: str | None = None) -> DlioSettings:
    direct = {"reader.odirect": "true"} if options.o_direct else {}
    return read_settings(options, Workload, options.data_dir, direct, notify, default_model)
