"""Read an option's value from text. A bad one raises ValueError, and the caller adds the option's name."""

import os
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from feedbench.engine.storage import SCHEMES, URLS
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal

Parsed = TypeVar("Parsed")

MAX_RANKS = 100_000
_LONGEST_S, _LONGEST_LABEL = 30 * 86400, 200
_BROKEN_URL = re.compile(r"(s3a?|gs|az|https?|file)(:|//)", re.IGNORECASE)


def count(text: str) -> int:
    number = _parsed(units.parse_count, text)
    if not 1 <= number <= MAX_RANKS:
        raise ValueError(f"{text} is not from 1 to {MAX_RANKS:,}")
    return number


def gib(text: str) -> int:
    """Read a host's memory in GiB, and return it in bytes."""
    number = _parsed(units.parse_memory, text)
    if not 1 <= number <= 10**6 * units.GIB:
        raise ValueError(f"{text} is not a host's memory in GiB")
    return int(number)


def show_gib(count: int) -> str:
    # Never three decimals, which could be read as thousands.
    return f"{count / units.GIB:.6f}".removesuffix(".000000")


def pid(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise ValueError(f"{text!r} is not a process id")
    return int(text)


def seconds(text: str) -> float:
    if (number := _parsed(units.parse_number, text.removesuffix("s"))) < 0:
        raise ValueError(f"{text} is below zero")
    return float(number)


def duration(text: str) -> float:
    if not 0 < (number := seconds(text)) <= _LONGEST_S:
        raise ValueError(f"{text} is not from above zero to {_LONGEST_S:,} seconds")
    return number


def amount(text: str) -> float:
    if not 0 <= (number := _parsed(units.parse_fraction, text.removesuffix("%"))) <= 10**9:
        raise ValueError(f"{text} is not from 0 to a billion")
    return float(number)


def whole(text: str) -> int:
    if not 0 <= (number := _parsed(units.parse_count, text)) <= 10**9:
        raise ValueError(f"{text} is not from 0 to a billion")
    return number


def tier_size(text: str) -> int:
    """Read a tier's size in GiB or with a unit, and return it in bytes. A tier of 0 is none."""
    if not 0 <= (number := _parsed(units.parse_memory, text)) < 2**63:
        raise ValueError(f"{text} is not a size in GiB")
    return int(number)


def rate(text: str) -> int:
    return size(text.removesuffix("/s"))


def label(text: str) -> str:
    if any(unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") for letter in text) or len(text) > _LONGEST_LABEL:
        raise ValueError(f"a label is one line of at most {_LONGEST_LABEL} characters")
    return text


def listening_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"{text!r} is not PORT or HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


def step_pattern(text: str) -> str:
    try:
        if "step" not in re.compile(text).groupindex:
            raise ValueError(r"it needs a group named step, as in 'iter (?P<step>\d+)'")
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    return text


def size(text: str) -> int:
    if not 0 < (number := int(_parsed(units.parse_size, text))) < 2**63:
        raise ValueError(f"{text} is not a size above zero")
    return number


def path(text: str) -> Path:
    """Read a path, and make it absolute without touching it, because it may be on a hung mount."""
    if not text:
        raise ValueError("the path is empty")
    if "://" in text:
        raise ValueError("that is a URL, and this takes a path")
    if _BROKEN_URL.match(text):
        raise ValueError(f"{text} looks like a URL with a part missing. Write {URLS}, or ./{text} for a folder")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("the path is not valid UTF-8; use a link to it") from None
    return Path(os.path.abspath(os.path.expanduser(text)))


def location(text: str) -> str:
    """Read the location of the storage under test: a path, or an object store's URL."""
    if "://" not in text:
        return str(path(text))
    scheme, _, rest = text.partition("://")
    bucket, *parts = rest.split("/")
    if scheme.lower() not in SCHEMES or not re.fullmatch(r"[A-Za-z0-9][\w.-]*", bucket, re.ASCII):
        raise ValueError(f"a URL must be {URLS}, with the keys in environment variables")
    if {".", ".."} & set(parts) or not rest.isprintable():
        raise ValueError("an object's prefix cannot hold . or .. or control characters")
    return "/".join([f"{scheme.lower()}://{bucket}", *filter(None, parts)])


def typed_path(text: str) -> Path:
    """Read a path that was typed in the console, or raise a Refusal."""
    try:
        return path(text.strip())
    except ValueError as error:
        raise Refusal(f"Cannot use that: {error}.") from None


def _parsed(parse: Callable[[str], Parsed], text: str) -> Parsed:
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(
            f"{error}, not {text!r}" if "expected" in str(error) else f"{text} is unclear: {error}"
        ) from None
