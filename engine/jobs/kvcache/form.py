"""The planner's form for a KV cache run."""

from feedbench.engine.jobs.form import Field, Figure, Form, Site
from feedbench.engine.jobs.kvcache.group import KvGroup
from feedbench.engine.jobs.kvcache.options import KvOptions
from feedbench.engine.jobs.kvcache.preflight import largest_entry_bytes
from feedbench.engine.options.saved_plan import SavedPlan
from feedbench.workloads import units
from feedbench.workloads.kvcache import settings


class KvForm(Form[KvGroup]):
    def own_fields(self, saved: SavedPlan) -> list[Field]:
        return [
            Field(
                "option",
                "Option",
                "One CLOSED option. With no option, model or users, all three run.",
                ("", "1", "2", "3"),
                True,
            ),
            Field("model", "Model", "The model, which decides the bytes of a token.", ("", *settings.models()), True),
            Field("num-users", "Users", "How many users each rank serves.", fixed=True),
            Field("ranks", "Ranks", "Each rank is one inference server, with a cache of its own."),
            Field("cache-dir", "Cache folder", "A folder on the storage that you want to measure."),
            Field("duration", "Seconds", "How long each trial lasts.", fixed=True),
            Field("trials", "Trials", "How many times each option is run.", fixed=True),
            Field(
                "storage-capacity-gb",
                "Capacity",
                "The GiB that a rank may keep. Empty is its share of 100 GiB.",
                fixed=True,
            ),
        ]

    def first_plan(self, folder: str) -> SavedPlan:
        small = {"model": "tiny-1b", "num-users": "4", "duration": "20", "storage-capacity-gb": "2"}
        return SavedPlan(self.load.name, small | {"cache-dir": folder}, {})

    def shortened(self, saved: SavedPlan, group: KvGroup) -> SavedPlan:
        return saved.with_settings({"duration": f"{5 / len(group.workload.settings):.1f}", "trials": "1"})

    def closed(self, saved: SavedPlan, group: KvGroup) -> SavedPlan:
        fixed = [option.name for option in KvOptions.declared().values() if option.set in ("setting", "timed")]
        cleared = dict.fromkeys([*fixed, "model", "o-direct", "tensor-parallel", "edition"], "")
        return self.asking_for_closed(saved).with_settings(cleared | {"cache-dir": saved.settings.get("cache-dir", "")})

    def figures(self, group: KvGroup, site: Site | None) -> list[Figure]:
        workload = group.workload
        if workload.capacity_bytes:
            space = f"up to {units.size(group.ranks * workload.capacity_bytes)}"
        else:
            space = "up to 95% of the free space" if group.follows_rules else "up to 100 GiB, or half of the free space"
        free = f", of {units.size(site.free_bytes)} free" if site and site.free_bytes is not None else ""
        largest = max(largest_entry_bytes(workload, setting) for setting in workload.settings)
        return [
            *(
                Figure(setting.name.capitalize() if setting.option else "Setting", setting.described)
                for setting in workload.settings
            ),
            Figure("Entries", f"up to {units.size(largest)} each"),
            Figure("Space", space + free),
            self.memory_figure(group),
            Figure("Duration", group.length),
        ]


FORM = KvForm
