"""What differed between runs, in plan, in system and in result."""

from collections.abc import Iterator
from typing import Any

import msgspec

from feedbench.app.reports import summary
from feedbench.engine.records.record import Record
from feedbench.engine.telemetry.system import HostFacts
from feedbench.workloads.errors import Refusal

# The figures that --max-regression watches, by the ends of their names. More of each is better.
_WATCHED = ("read_bytes_per_s", "write_bytes_per_s", "samples_per_s", "tokens_per_s")


class Comparison:
    def __init__(self, records: list[Record]) -> None:
        self.records, self._count = records, len(records)
        self.systems = _differences([_system(record) for record in records])
        self._all_figures = [_figures(record) for record in records]
        self.settings = _differences([record.settings for record in records])
        self.figures = _differences(self._all_figures)
        # Shown even where all runs have the same ones: two doubtful figures make no sound comparison.
        self._caveats = [summary.caveat_kinds(record.result) for record in records]

    def rows(self) -> Iterator[tuple[str, ...]]:
        """A column for each run. Figures are set against the first run's."""
        if any(labels := [record.result.label for record in self.records]):
            yield "Label", *(label or "-" for label in labels)
        if any(self._caveats):
            yield "Caveats", *(kinds or "none" for kinds in self._caveats)
        for title, differing in (("Plan", self.settings), ("System", self.systems), ("Result", self.figures)):
            yield title if differing else f"{title}: the same", *[""] * self._count
            for key, (first, *others) in differing.items():
                # Settings keep the keys that they are set by.
                base, label = (first, summary.in_words(key)) if title == "Result" else (None, key)
                yield f"  {label}", _shown(key, first, None), *(_shown(key, value, base) for value in others)

    def watched(self) -> dict[str, list[float | None]]:
        """Return each run's rates, AU and accelerator counts, where the first run has them."""
        return {
            key: [figures.get(key) for figures in self._all_figures]
            for key, first in self._all_figures[0].items()
            if first and (key.endswith(_WATCHED) or key == "au_percent" or key.startswith("max_accelerators"))
        }

    def regressions(self, most_percent: float) -> list[str]:
        """Return a sentence for each later run's figure that is more than this much below the first run's."""
        if not self.watched() or not self.records[0].result.finished:
            raise Refusal(f"{self.records[0].result.run_id} has no rate or AU of a whole run to hold the others to.")
        found = [f"{each.result.run_id} did not finish." for each in self.records if not each.result.finished]
        for key, (first, *others) in self.watched().items():
            for record, value in zip(self.records[1:], others, strict=True):
                if first and value is not None and (drop := 100 * (1 - value / first)) > most_percent:
                    found.append(f"The {summary.in_words(key)} of {record.result.run_id} is {drop:.1f}% lower.")
        for nth, record in enumerate(self.records):
            if record.result.finished and all(values[nth] is None for values in self.watched().values()):
                raise Refusal(f"{record.result.run_id} has none of the first run's rates. Compare runs of one kind.")
        return found


def _system(record: Record) -> dict[str, Any]:
    """Hosts that are alike count once, so that a cluster's kernel is one line."""
    if not (system := record.result.system):
        return {}
    found: dict[str, Any] = {}
    for name in HostFacts.__struct_fields__:
        values = sorted({getattr(host, name) for host in system.hosts})
        found[name] = values[0] if len(values) == 1 else values
    return found | (msgspec.to_builtins(system.storage) or {})


def _figures(record: Record) -> dict[str, Any]:
    result = record.result
    fields = msgspec.to_builtins(result.metrics)
    latency = {f"read_latency_{name}_s": value for name, value in (fields.get("read_latency_s") or {}).items()}
    plain = {name: value for name, value in fields.items() if not isinstance(value, list | dict)}
    for name, each in (result.metrics.operations or {}).items():
        latency |= {f"{name}_operation_{share}_s": (each.latency_s or {}).get(share) for share in ("p50", "p99")}
    plain |= result.metrics.by_name()
    if record.group and record.group[0].max_accelerators is not None:
        plain["max_accelerators"] = record.group[0].max_accelerators
    plain["limit"] = result.conclusion.limit if result.conclusion else None
    return {"status": result.status, "division": result.division, **plain, **latency}


def _differences(columns: list[dict[str, Any]]) -> dict[str, list[Any]]:
    by_key = {key: [column.get(key) for column in columns] for each in columns for key in each}
    return {key: values for key, values in by_key.items() if any(value != values[0] for value in values)}


def _shown(key: str, value: Any, first: Any) -> str:
    comparable = type(value) in (int, float) and isinstance(first, int | float) and first
    if comparable and key.endswith("_percent"):
        return f"{summary.in_units(key, value)} ({value - first:+.1f} points)"
    return summary.in_units(key, value) + (f" ({value / first - 1:+.1%})" if comparable else "")
