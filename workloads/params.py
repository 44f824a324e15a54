"""DLIO's dotted keys, such as reader.read_threads=8, read from text and applied to a workload."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, inspect

from feedbench.workloads import units
from feedbench.workloads.errors import Refusal, nearest

Value = bool | int | float | str
Settings = TypeVar("Settings", bound=Struct)

BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}


def split(words: Iterable[str]) -> dict[str, str]:
    pairs = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise Refusal(f"The parameter {word!r} has no value. Write it as KEY=VALUE.")
        pairs[key.strip()] = text.strip()
    return pairs


def keys(kind: type[Struct]) -> set[str]:
    return {key for key, _ in _fields(inspect.type_info(kind))}


def parse(kind: type[Struct], pairs: Mapping[str, str]) -> dict[str, Value]:
    """Check each key, and turn its text into a value of the type and range that `kind` declares."""
    known = dict(_fields(inspect.type_info(kind)))
    values = {}
    for key, text in pairs.items():
        if key not in known:
            raise Refusal(f"Unknown parameter {key!r}. The nearest known one is {nearest(key, known)}.")
        try:
            values[key] = _value(key, text, known[key])
        except ValueError as error:
            raise Refusal(f"Cannot use {key}={text}: {error}.") from None
    return values


def apply(settings: Settings, values: Mapping[str, Value]) -> Settings:
    tree = msgspec.to_builtins(settings)
    for key, value in values.items():
        *sections, leaf = key.split(".")
        node = tree
        for section in sections:
            node = node[section]
        node[leaf] = value
    try:
        return msgspec.convert(tree, type(settings))
    except msgspec.ValidationError as error:
        raise Refusal(f"A parameter is out of range: {error}.") from None


def text(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def flatten(settings: Struct, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in msgspec.structs.asdict(settings).items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Struct) else {prefix + name: value}
    return flat


def differences(before: Struct, after: Struct) -> dict[str, Any]:
    old = flatten(before)
    return {key: value for key, value in flatten(after).items() if value != old[key]}


def _fields(info: inspect.Type, prefix: str = "") -> Iterator[tuple[str, inspect.Type]]:
    if isinstance(info, inspect.StructType):
        for field in info.fields:
            yield from _fields(field.type, f"{prefix}{field.name}.")
    elif not isinstance(info, inspect.CollectionType):
        yield prefix.removesuffix("."), info


def _value(key: str, text: str, info: inspect.Type) -> Value:
    if isinstance(info, inspect.BoolType):
        if text.lower() not in BOOLEANS:
            raise ValueError("expected true or false")
        return BOOLEANS[text.lower()]
    if isinstance(info, inspect.LiteralType):
        if text.lower() not in info.values:
            raise ValueError(f"expected one of {', '.join(map(str, info.values))}")
        return text.lower()
    if not isinstance(info, inspect.IntType | inspect.FloatType):
        return text
    number: float
    if "_bytes" in key or key.endswith("transfer_size"):
        amount = units.parse_size(text)
        number = int(amount) if isinstance(info, inspect.IntType) else float(amount)
    elif isinstance(info, inspect.IntType):
        number = units.parse_count(text)
    else:
        number = float(units.parse_fraction(text))
    if info.ge is not None and number < info.ge:
        raise ValueError(f"the least it can be is {info.ge:,}")
    if info.le is not None and number > info.le:
        raise ValueError(f"the most it can be is {info.le:,}")
    return number
