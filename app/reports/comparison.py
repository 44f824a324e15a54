"""What differed between runs, in plan, in system and in result, and whether a later run is a regression."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from feedbench.app.reports import summary
from feedbench.app.reports.compared_figures import AT_POINT, figures_of, is_rate
from feedbench.app.reports.qualification import OUTCOMES
from feedbench.engine.jobs.metrics import Status
from feedbench.engine.records.record import Record
from feedbench.engine.telemetry.system import HostFacts
from feedbench.workloads.errors import Refusal

# Latency varies far more from run to run than a rate does. It has to grow by this share, and by more than the
# client's own scheduling adds.
_LEAST_GROWTH, _LEAST_GROWTH_S = 0.5, 100e-6


class Gate(NamedTuple):
    """The answer of --max-regression, with a sentence for each regression and for each run that cannot be judged."""

    regressions: list[str]
    doubts: list[str]

    @property
    def status(self) -> Status:
        return "below-threshold" if self.regressions else "inconclusive" if self.doubts else "completed"


class Comparison:
    def __init__(self, records: list[Record]) -> None:
        self.records, self._count = records, len(records)
        systems = [_system(record) for record in records]
        # What is known of only some of the runs is no difference.
        known = set.intersection(*map(set, systems))
        self.systems = _differences([{key: each[key] for key in each if key in known} for each in systems])
        self._all_figures = [figures_of(record) for record in records]
        self.settings = _differences([record.settings for record in records])
        self.figures = _differences([figures.values for figures in self._all_figures])
        # Shown even where all runs have the same ones: two doubtful figures make no sound comparison.
        self._caveats = [summary.caveat_kinds(record.result) for record in records]

    def rows(self) -> Iterator[tuple[str, ...]]:
        """Yield a column for each run. Figures are set against the first run's."""
        if any(labels := [record.result.label for record in self.records]):
            yield "Label", *(label or "-" for label in labels)
        if any(self._caveats):
            yield "Caveats", *(kinds or "none" for kinds in self._caveats)
        if required := self.requirements():
            yield "Requirements", *[""] * self._count
            yield from ((f"  {name}", *cells) for name, cells in required.items())
        for title, differing in (("Plan", self.settings), ("System", self.systems), ("Result", self.figures)):
            yield title if differing else f"{title}: {self.likeness(title)}", *[""] * self._count
            for key, (first, *others) in differing.items():
                # Settings keep the keys that they are set by.
                base, label = (first, name_of(key)) if title == "Result" else (None, key)
                yield f"  {label}", _shown(key, first, None), *(_shown(key, value, base) for value in others)

    def requirements(self) -> dict[str, list[str]]:
        """Return what each qualification measured for each requirement, and whether that met it."""
        found: dict[str, list[str]] = {}
        for nth, record in enumerate(self.records):
            for each in (record.group and record.group[1].requirements) or ():
                cells = found.setdefault(f"{each.name}={each.written}", ["-"] * self._count)
                cells[nth] = f"{OUTCOMES[each.met]}: {each.shown(each.measured)}".removesuffix(": -")
        return found

    def likeness(self, part: str) -> str:
        """Say what it means that no difference was found in the "Plan", the "System" or the "Result"."""
        if part == "System":
            recorded = all(record.result.system and record.result.system.storage for record in self.records)
            return "same clients and mount" if recorded else "not recorded in full"
        if part == "Plan":
            return "the same" if all(record.facts for record in self.records) else "none known to differ"
        return "the same" if self.rates() or self.latencies() else "no figures to compare"

    def rates(self) -> dict[str, list[float | None]]:
        """Return each run's rates, AU and accelerator counts, where the first run has them."""
        return self._by_run([name for name in self._all_figures[0].values if is_rate(name)])

    def latencies(self) -> dict[str, list[float | None]]:
        """Return each run's median and tail latencies, where the first run measured them often enough."""
        return self._by_run(list(self._all_figures[0].latency_spreads))

    def gate(self, most_percent: float) -> Gate:
        """Hold each later run to the first, allowing it to be this much worse."""
        first, rates = self.records[0].result, self.rates()
        if not rates or not first.finished:
            raise Refusal(f"{first.run_id} has no rate or AU of a whole run to hold the others to.")
        found = Gate([], [])
        for nth, result in enumerate(record.result for record in self.records):
            if not result.finished:
                found.regressions.append(f"{result.run_id} did not finish.")
            elif all(values[nth] is None for values in rates.values()):
                raise Refusal(f"{result.run_id} has none of the first run's rates. Compare runs of one kind.")
            # A first run that its cache flattered would make any honest run look like a regression.
            elif result.doubtful or not first.doubtful:
                found.regressions.extend(self._regressions(nth, most_percent))
            if result.doubtful:
                found.doubts.append(f"The figures of {result.run_id} may not be the storage's: see its caveats.")
        return found

    def _regressions(self, nth: int, most_percent: float) -> Iterator[str]:
        run_id = self.records[nth].result.run_id
        for name, values in self.rates().items():
            first, later = values[0], values[nth]
            if first and later is not None and (drop := 100 * (1 - later / first)) > most_percent:
                yield f"The {name_of(name)} of {run_id} is {drop:.1f}% lower."
        for name, values in self.latencies().items():
            spreads = [self._all_figures[at].latency_spreads.get(name) for at in (0, nth)]
            first, later = values[0], values[nth]
            if first and later and None not in spreads:
                allowed = first * max(most_percent / 100, _LEAST_GROWTH)
                if later - first > max(allowed, _LEAST_GROWTH_S, *filter(None, spreads)):
                    was, now = (summary.in_units(name, value) for value in (first, later))
                    yield f"The {name_of(name)} of {run_id} grew from {was} to {now}."

    def _by_run(self, names: list[str]) -> dict[str, list[float | None]]:
        columns = [figures.values for figures in self._all_figures]
        return {name: [column.get(name) for column in columns] for name in names if columns[0].get(name)}


def name_of(figure: str) -> str:
    """Put a figure's name in words. A sweep's point keeps the keys that it was set by."""
    point, _, name = figure.rpartition(AT_POINT)
    return summary.in_words(name) + f" at {point}" * bool(point)


def _system(record: Record) -> dict[str, Any]:
    """Return what is known of a run's system. Hosts that are alike count once, so a cluster's kernel is one line."""
    system, by_host = record.result.system, record.host_facts
    if system and system.hosts:
        by_host = {name: [getattr(host, name) for host in system.hosts] for name in HostFacts.__struct_fields__}
    distinct = {name: sorted(set(values)) for name, values in by_host.items() if values}
    found = {name: values[0] if len(values) == 1 else values for name, values in distinct.items()}
    return found | (msgspec.to_builtins(system and system.storage) or {})


def _differences(columns: list[dict[str, Any]]) -> dict[str, list[Any]]:
    by_key = {key: [column.get(key) for column in columns] for each in columns for key in each}
    return {key: values for key, values in by_key.items() if any(value != values[0] for value in values)}


def _shown(key: str, value: Any, first: Any) -> str:
    comparable = type(value) in (int, float) and isinstance(first, int | float) and first
    if comparable and key.endswith("_percent"):
        return f"{summary.in_units(key, value)} ({value - first:+.1f} points)"
    return summary.in_units(key, value) + (f" ({value / first - 1:+.1%})" if comparable else "")
