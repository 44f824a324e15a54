"""The figures of a run that DLIO made. It counts no bytes, so those fields are always None."""

from typing import Any

import msgspec
from msgspec import Struct

from feedbench.engine.jobs.checkpointing.metrics import checkpoint_rows
from feedbench.engine.jobs.metrics import Metrics, ReportPlot, Row, Status, epoch_plots, step_rows
from feedbench.workloads import units


class DlioEpoch(Struct):
    epoch: int
    au_percent: float
    samples_per_s: float


class DlioTrainingMetrics(Metrics, kw_only=True):
    nominal_au_percent: None = None
    steps: None = None
    read_bytes: None = None
    read_bytes_per_s: None = None
    time_to_first_step_s: None = None
    au_percent: float | None
    samples_per_s: float | None
    # Samples times their nominal size.
    nominal_read_bytes_per_s: float | None
    epochs: list[DlioEpoch]

    def rows(self, status: Status) -> list[Row]:
        rows = [] if self.au_percent is None else [("AU", units.percent(self.au_percent, 2))]
        rows += step_rows(self.samples_per_s)
        if rate := self.nominal_read_bytes_per_s:
            rows.append(("Read", f"{units.rate(rate)}, as samples times their nominal size"))
        return rows

    def plots(self) -> list[ReportPlot]:
        return epoch_plots(self.epochs, None)

    def table(self) -> list[dict[str, Any]]:
        return list(map(msgspec.structs.asdict, self.epochs)) or super().table()


class DlioCheckpointMetrics(Metrics, kw_only=True):
    checkpoint_bytes: int | None
    written_bytes: None = None
    read_bytes: None = None
    write_bytes_per_s: float | None
    read_bytes_per_s: float | None

    def rows(self, status: Status) -> list[Row]:
        return checkpoint_rows(self)
