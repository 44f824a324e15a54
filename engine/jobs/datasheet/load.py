"""`datasheet run` as a load."""

from typing import Annotated

from feedbench.engine.jobs.datasheet import points
from feedbench.engine.jobs.datasheet.group import Sheet, SheetGroup
from feedbench.engine.jobs.load import PROCESSES, RUNNING, Draft, JobCommand, Load
from feedbench.engine.jobs.metrics import Row
from feedbench.engine.launch.placement import Placement
from feedbench.engine.options import values
from feedbench.engine.options.option import Option
from feedbench.engine.options.run_options import Notify, RunOptions, Words
from feedbench.engine.storage import URLS
from feedbench.engine.storage.target import Target
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal

_OPTION_SETS = (*(name for name in RUNNING if name not in ("model", "direct")), "timed", "per-host")
_USUAL_TRIAL_S, _USUAL_LAYOUT_S, _MOST_POINTS = 3, 10, 1000


class SheetOptions(RunOptions, frozen=True, kw_only=True):
    data_dir: Annotated[
        str | None,
        Option("workload", f"a folder on the storage, or {URLS}", values.location, aliases=("-dd",), metavar="DIR"),
    ] = None
    point: Annotated[
        Words,
        Option(
            "workload",
            "what to measure, such as read:1M or files,shared (default: a whole data sheet)",
            shape="list",
            metavar="POINT",
            saved=False,
        ),
    ] = ()
    trials: Annotated[
        int, Option("workload", "how often each point is measured (default: 3)", values.count, metavar="N", saved=False)
    ] = 3
    max_size: Annotated[
        int | None,
        Option(
            "workload",
            "the most data that it may write (default: 100GiB, or half of the free space)",
            values.size,
            metavar="SIZE",
            saved=False,
        ),
    ] = None
    layout_time: Annotated[
        float,
        Option(
            "workload",
            "how long it may write data before the first trial (default: 10)",
            values.duration,
            metavar="SECONDS",
            saved=False,
        ),
    ] = _USUAL_LAYOUT_S
    time_limit: Annotated[
        float | None,
        Option(
            "workload", "begin no trial that would end after this long", values.duration, metavar="SECONDS", saved=False
        ),
    ] = None


class DataSheet(Load[SheetOptions, SheetGroup]):
    name, options_type, folder_option = "datasheet", SheetOptions, "data-dir"
    commands = (JobCommand("datasheet", "run", "measure plain reads, writes and metadata", PROCESSES, _OPTION_SETS),)
    ranks_follow_hosts, repeats = True, False

    def models(self) -> list[str]:
        return []

    def draft(self, options: SheetOptions, default_ranks: int, notify: Notify) -> Draft:
        if len(options.point) > _MOST_POINTS:
            raise Refusal(f"One run measures at most {_MOST_POINTS:,} points. Make several.")
        asked = tuple(dict.fromkeys(map(points.parse, options.point))) or tuple(points.whole_sheet())
        if (soaks := any(point.operation == "soak" for point in asked)) and (asked[1:] or not options.duration):
            raise Refusal("A soak is a run's only point, and needs a --duration.")
        sheet = Sheet(
            points=asked,
            trials=1 if soaks else options.trials,
            trial_s=options.duration or _USUAL_TRIAL_S,
            data_bytes=options.max_size or 0,
            layout_s=options.layout_time,
            time_limit_s=options.time_limit,
        )
        group = SheetGroup(
            model="datasheet",
            workload=sheet,
            target=Target(folder=options.data_dir or "DATA_DIR"),
            placement=Placement(ranks=options.ranks or default_ranks),
        )
        return Draft(group, [], has_folder=bool(options.data_dir))

    def rows(self, group: SheetGroup) -> list[Row]:
        sheet = group.workload
        seconds = sheet.layout_s + sheet.trials * sheet.trial_s * sum(point.cost for point in sheet.points)
        return [("points", " ".join(map(str, sheet.points))), ("takes about", units.duration(seconds))]


LOAD = DataSheet()
