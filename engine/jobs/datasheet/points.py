"""A point: one thing that a data sheet measures, and how it is written after --point."""

from collections.abc import Callable
from typing import Any, Literal, get_args

from msgspec import Struct

from feedbench.engine.options import values
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.units import KIB, MIB

Operation = Literal["write", "read", "random-read", "files", "soak"]
WAYS: tuple[Operation, ...] = ("write", "read")
# The depth at which `files` shows what more processes would get.
FILES_DEPTH = 16
SIZES = (4 * KIB, 64 * KIB, MIB, 4 * MIB, 16 * MIB)
# What a rank has in flight at most.
MOST_DEPTH, MOST_BYTES = 64, 128 * MIB
# A latency takes fewer requests to show than a rate does. `files` is creates, stats, a listing and deletes.
_IDLE_SHARE, _LONG_TIMES, _FILES_TIMES = 1 / 3, 3, 3
_FLAGS = ("idle", "shared", "long")
_SETTINGS: dict[str, Callable[[str], Any]] = {
    "depth": values.count,
    "hosts": values.count,
    "host": str,
    "part": values.count,
    "rate": values.rate,
}


class Point(Struct, frozen=True, omit_defaults=True):
    operation: Operation
    request_bytes: int = 0
    # The requests that each rank has in flight. By default `files` has one, and the others as many as help.
    depth: int = 0
    # Only the first so many hosts take part, or only the one of this name.
    hosts: int = 0
    host: str = ""
    # It goes round only the first of so many parts of the data.
    part: int = 0
    # Requests are sent at this many bytes a second, whether or not the earlier ones are back.
    rate: int = 0
    # One rank makes one request at a time, so that none waits for another.
    idle: bool = False
    # All ranks make their files in one folder.
    shared: bool = False
    # Its trials take three times as long as the others'.
    long: bool = False

    def __str__(self) -> str:
        kib = self.request_bytes // KIB
        size = f":{kib}K" if kib % KIB else f":{kib // KIB}M" * bool(kib)
        settings = (f",{name}={value}" for name in _SETTINGS if (value := getattr(self, name)))
        return "".join([self.operation, size, *settings, *(f",{name}" for name in _FLAGS if getattr(self, name))])

    @property
    def most_depth(self) -> int:
        if self.idle or self.operation == "files":
            return self.depth or 1
        return self.depth or min(MOST_DEPTH, MOST_BYTES // self.request_bytes)

    @property
    def time_share(self) -> float:
        """How long its requests go on, as a share of a trial's time."""
        return _LONG_TIMES if self.long else _IDLE_SHARE if self.idle else 1

    @property
    def cost(self) -> float:
        """How long all of it takes, in trials' times."""
        return _FILES_TIMES if self.operation == "files" else self.time_share


def whole_sheet(sizes: tuple[int, ...] = SIZES) -> list[Point]:
    """Return a data sheet's points, with those first that most people ask for."""
    usual = usual_size(sizes)
    return [
        *(Point(way, usual, long=True) for way in WAYS),
        Point("random-read", sizes[0], long=True),
        Point("files"),
        Point("files", shared=True),
        *(Point(way, size) for size in sizes if size != usual for way in WAYS),
        Point("random-read", sizes[0], idle=True),
        *(Point(way, size, idle=True) for size in sizes for way in WAYS),
        Point("files", depth=FILES_DEPTH),
    ]


def usual_size(sizes: tuple[int, ...]) -> int:
    """Return the request size at which the highest rate is sought."""
    return max(size for size in sizes if size <= 4 * MIB)


def parse(text: str) -> Point:
    try:
        return _checked(_read(text))
    except ValueError as error:
        raise Refusal(f"Cannot use the point {text[:80]!r}: {error}.") from None


def _read(text: str) -> Point:
    first, *rest = (word.strip() for word in text.split(","))
    operation, _, size = first.lower().partition(":")
    if operation not in get_args(Operation):
        raise ValueError(f"begin it with one of {', '.join(get_args(Operation))}, as in read:1M")
    settings: dict[str, Any] = {"operation": operation, "request_bytes": values.size(size) if size else 0}
    for name, _, value in (word.partition("=") for word in rest):
        if name in _FLAGS and not value:
            settings[name] = True
        elif name in _SETTINGS and value:
            settings[name] = _SETTINGS[name](value)
        else:
            raise ValueError(
                f"after a comma comes {', '.join(_FLAGS)}, or one of {'=, '.join(_SETTINGS)}= with a value"
            )
    return Point(**settings)


def _checked(point: Point) -> Point:
    size = point.request_bytes
    if point.operation == "files":
        unused: tuple[str, ...] = ("request_bytes", "part", "rate", "idle", "long")
    elif size & (size - 1) or not SIZES[0] <= size <= SIZES[-1]:
        raise ValueError(f"it needs a request size that is a power of two from 4K to 16M, as in {point.operation}:1M")
    elif point.operation == "soak":
        unused = ("shared", "part", "rate", "idle", "long", "host", "hosts")
    else:
        unused = ("shared", "rate", "part") if point.operation == "write" else ("shared",)
    if wrong := [name for name in unused if getattr(point, name)]:
        raise ValueError(f"{point.operation} takes no {wrong[0].replace('request_bytes', 'size')}")
    if point.depth > MOST_DEPTH or point.depth * size > MOST_BYTES:
        raise ValueError(f"a rank has at most {MOST_DEPTH} requests and {units.size(MOST_BYTES)} in flight")
    if bool(point.hosts) + bool(point.host) + point.idle > 1:
        raise ValueError("give only one of hosts, host and idle")
    return point
