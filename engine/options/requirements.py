"""What a buyer requires of the storage: the names and units that can be given, and when one counts as met."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from feedbench.workloads import catalog, text_file, units, yaml_file
from feedbench.workloads.errors import Refusal, nearest

LEAST_TRIALS = 3
_SECONDS = {"us": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_COUNTS = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6}
_AMOUNT = re.compile(r"(.*[\d.])\s*(\D*)")
# A smaller number with no unit could as well be MB/s.
_LEAST_BARE_RATE = 10**6


class Requirement(Struct, kw_only=True):
    name: str
    # In bytes a second, a count a second, seconds or accelerators.
    required: float
    measured: float | None = None
    met: bool | None = None
    # The value as it was given.
    written: str
    trials: list[float] = []
    # How it was measured, or why it was not.
    basis: str = "The qualification ended before it was measured."

    @property
    def kind(self) -> str:
        return self.name.partition(".")[0]

    @property
    def model(self) -> str:
        return self.name.partition(".")[2]

    @property
    def at_most(self) -> bool:
        return self.kind in ("read-p99", "checkpoint")

    @property
    def title(self) -> str:
        return _KINDS[self.kind].title.format(self.model)

    def shown(self, value: float | None) -> str:
        """Write a value of it. A rate is in decimal units unless the requirement was in binary ones."""
        if value is None or self.at_most:
            return units.duration(value)
        if _KINDS[self.kind].parse is not _rate:
            return f"{value:,.0f}" + "/s" * (self.kind != "accelerators")
        if "i" in self.written.lower():
            return units.rate(value)
        power = min(4, max(0, (len(f"{value:.0f}") - 1) // 3))
        return f"{value / 1000**power:.4g} {('', 'k', 'M', 'G', 'T')[power]}B/s"

    def outcome_of(self, trials: Sequence[float], error: float = 0) -> bool | None:
        """Say whether the worst of enough trials meets it, or the best misses it. `error` is their relative one."""
        if len(trials) < LEAST_TRIALS:
            return None
        least, most = min(trials) * (1 - error), max(trials) * (1 + error)
        if self.at_most:
            return True if most <= self.required else False if least > self.required else None
        return True if least >= self.required else False if most < self.required else None


def _split(text: str) -> tuple[str, str]:
    match = _AMOUNT.fullmatch(text)
    return (match[1], match[2]) if match else (text, "")


def _rate(text: str) -> float:
    number, unit = _split(text)
    if re.fullmatch(r"[kKmMgGtT]?i?(b|[bB]its?)(/s|ps)", unit):
        raise ValueError("a small b means bits. Give bytes, as in 40GB/s")
    if match := re.fullmatch(r"([kKMGTP]i?)?B(/s|ps|/sec)", unit):
        return float(units.parse_fraction(number) * units.parse_size(f"1{match[1] or ''}B"))
    if not unit and (count := units.parse_number(number)) >= _LEAST_BARE_RATE:
        return float(count)
    raise ValueError("it takes bytes per second, as in 40GB/s or 500MiB/s")


def _per_second(text: str) -> float:
    number, unit = _split(re.sub(r"\s*(/s|(?i:iops))$", "", text))
    if unit not in _COUNTS:
        raise ValueError("it takes a count per second, as in 50000 or 50k")
    return float(units.parse_fraction(number) * _COUNTS[unit]) if unit else units.parse_count(number)


def _latency(text: str) -> float:
    number, unit = _split(text)
    if unit.casefold() not in _SECONDS:
        raise ValueError("it takes a time with its unit, as in 20ms or 60s")
    return float(units.parse_fraction(number)) * _SECONDS[unit.casefold()]


def _seconds(text: str) -> float:
    return _latency(text if _split(text)[1] else f"{text}s")


class _Kind(NamedTuple):
    title: str
    parse: Callable[[str], float]
    models: Callable[[], list[str]] | None = None


_KINDS = {
    "read": _Kind("Read rate of all hosts together", _rate),
    "write": _Kind("Write rate of all hosts together", _rate),
    "read-per-host": _Kind("Read rate of the slowest host alone", _rate),
    "write-per-host": _Kind("Write rate of the slowest host alone", _rate),
    "iops": _Kind("Random reads of 4 KiB", _per_second),
    "creates": _Kind("Files created", _per_second),
    "stats": _Kind("Files looked up (stat)", _per_second),
    "read-p99": _Kind("Time within which 99% of reads return", _latency),
    "accelerators": _Kind("Accelerators kept busy on {}", units.parse_count, catalog.models),
    "checkpoint": _Kind("Time to write a checkpoint of {}", _seconds, catalog.checkpoint_models),
}


def names() -> list[str]:
    return [
        f"{name}.{model}".removesuffix(".")
        for name, kind in _KINDS.items()
        for model in (kind.models() if kind.models else [""])
    ]


def gather(flags: Sequence[str], file: Path | None) -> list[Requirement]:
    """Return the requirements of a file and of --require, which overrides the file."""
    found = _read(_in_file(file), f"In {file}") if file else {}
    given = ((name, value) for name, _, value in (word.partition("=") for word in flags))
    return list((found | _read(given, "In --require")).values())


def _in_file(file: Path) -> list[tuple[str, object]]:
    # People also write a line as they would the flag, or as an item of a list.
    text = re.sub(r"(?m)^([ \t]*)(?:- +)?([\w.-]+)[ \t]*[=:][ \t]*", r"\1\2: ", text_file.read(file))
    tree = yaml_file.parse(text, file)
    if (inner := tree.pop("requirements", "")) and (tree or not isinstance(inner, dict)):
        raise Refusal(f"In {file}, put each requirement on a line of its own, as in `read: 40GB/s`.")
    if not (tree := inner or tree):
        raise Refusal(f"{file} has no requirement. It should have lines such as `read: 40GB/s`.")
    return list(yaml_file.flatten(tree, file, keeps_empty=True).items())


def _read(pairs: Iterable[tuple[str, object]], where: str) -> dict[str, Requirement]:
    found: dict[str, Requirement] = {}
    known = {name.replace("_", "-"): name for name in names()}
    for written, value in pairs:
        if not (name := known.get(written.strip().lower().replace("_", "-"))):
            closest = nearest(written, known.values())
            raise Refusal(f"{where}, there is no requirement called {written[:60]!r}. The nearest is {closest}.")
        if name in found:
            raise Refusal(f"{where}, {name} is given twice. Remove one.")
        if not isinstance(value, str) or not (text := " ".join(value.split())):
            raise Refusal(f"{where}, {name} needs one value, as in read=40GB/s.")
        try:
            if not 0 < (required := _KINDS[name.partition(".")[0]].parse(text)) < 2**63:
                raise ValueError("it has to be above zero, and within reason")
        except ValueError as error:
            raise Refusal(f"{where}, cannot use {text[:60]!r} for {name}: {error}.") from None
        found[name] = Requirement(name=name, required=required, written=text)
    return found
