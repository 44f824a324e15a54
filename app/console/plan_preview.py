"""What a plan would need and do: by arithmetic at once, and then after a look at the storage. Nothing here draws."""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from feedbench.app.console.navigator import Starter
from feedbench.engine import api, jobs
from feedbench.engine.api import Inspection
from feedbench.engine.jobs.form import Figure, Site, form_of, options_of
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.options.saved_plan import MEMORY, SavedPlan
from feedbench.engine.system.logs import log
from feedbench.workloads import params, units


class PlanPreview:
    def __init__(self, saved: SavedPlan, site: Inspection[Any] | None) -> None:
        """Work the preview out. Until `look` has given a `site`, its figures are for a dataset that is not there."""
        self.job, self.settled, self._form = saved.job, bool(site), form_of(saved.job)
        self.group = site.group if site else api.estimate(options_of(saved), log.info)
        self.verdict = self.group.verdict()
        self._site = Site(site.free_bytes, site.obstacle) if site else None
        self.generation = self._form.generation(saved, self.group, self._site)
        # Where a dataset is still to be generated, the figures say all that the notices would.
        self.notices = site.notices if site and not self.needs_dataset and not site.obstacle else []

    @property
    def needs_dataset(self) -> bool:
        return bool(self.generation and self.generation.needed)

    def figures(self) -> list[Figure]:
        return self._form.figures(self.group, self._site)

    def default(self, name: str) -> str:
        """Return what an empty field stands for."""
        group = self.group
        if "." in name:
            return params.text(params.flatten(group.workload)[name])
        declared = self._form.load.options_type.declared().values()
        usual: dict[str, str] = {
            option.name: option.to_text(option.default) for option in declared if option.default is not None
        }
        return {
            "accelerator-type": group.accelerator or "",
            "model": group.model,
            "ranks": str(group.ranks),
            "hosts": "this one",
            MEMORY: f"{group.placement.memory_bytes / len(group.placement.ranks_per_host) / units.GIB:.1f}",
            "drop-caches": "yes" if group.target.drop_caches else "no",
            "results-dir": group.submission.results_dir or "",
            "edition": group.submission.edition,
            "division": "any",
        }.get(name, usual.get(name, ""))


def first_plan(results_dir: Path | None) -> SavedPlan:
    form = next(filter(None, map(jobs.form_of, jobs.NAMES)))
    return form.first_plan(os.path.abspath("feedbench-data")).with_settings({"results-dir": str(results_dir or "")})


def look(saved: SavedPlan) -> Inspection[Any]:
    """Look at the storage. On a hung mount this takes until a deadline."""
    notices: list[str] = []
    return replace(api.inspect(options_of(saved), "preview", notices.append), notices=notices)


def starter(options: RunOptions, search: bool = False) -> Starter:
    # On the console somebody is looking, and decides when a stalled run is to be stopped.
    options = replace(options, stall_timeout=0)
    return lambda notify: api.start_search(options, notify) if search else api.start(api.plan(options, notify))
