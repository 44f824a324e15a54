"""What differed between runs, in plan and in result."""

from collections.abc import Iterator
from typing import Any

import msgspec

from feedbench.app.reports import summary
from feedbench.engine.records.record import Record


class Comparison:
    def __init__(self, records: list[Record]) -> None:
        self._count = len(records)
        self.settings = _differences([record.settings for record in records])
        self.figures = _differences([_figures(record) for record in records])
        # Shown even where all runs have the same ones: two doubtful figures make no sound comparison.
        self._caveats = [summary.caveat_kinds(record.result) for record in records]

    def rows(self) -> Iterator[tuple[str, ...]]:
        """A column for each run. Figures are set against the first run's."""
        if any(self._caveats):
            yield "Caveats", *(kinds or "none" for kinds in self._caveats)
        for title, differing in (("Plan", self.settings), ("Result", self.figures)):
            yield title if differing else f"{title}: the same", *[""] * self._count
            for key, (first, *others) in differing.items():
                # Settings keep the keys that they are set by.
                base, label = (first, summary.in_words(key)) if title == "Result" else (None, key)
                yield f"  {label}", _shown(key, first, None), *(_shown(key, value, base) for value in others)


def _figures(record: Record) -> dict[str, Any]:
    result = record.result
    fields = msgspec.to_builtins(result.metrics)
    latency = {f"read_latency_{name}_s": value for name, value in (fields.get("read_latency_s") or {}).items()}
    plain = {name: value for name, value in fields.items() if not isinstance(value, list | dict)}
    return {"status": result.status, "division": result.division, **plain, **latency}


def _differences(columns: list[dict[str, Any]]) -> dict[str, list[Any]]:
    by_key = {key: [column.get(key) for column in columns] for each in columns for key in each}
    return {key: values for key, values in by_key.items() if any(value != values[0] for value in values)}


def _shown(key: str, value: Any, first: Any) -> str:
    comparable = isinstance(value, int | float) and isinstance(first, int | float) and first
    if comparable and key.endswith("_percent"):
        return f"{summary.in_units(key, value)} ({value - first:+.1f} points)"
    return summary.in_units(key, value) + (f" ({value / first - 1:+.1%})" if comparable else "")
