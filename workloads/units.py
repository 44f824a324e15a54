"""Numbers, sizes and times, as people write them and as we print them."""

import re
from decimal import Decimal

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

_NUMBER = r"[+-]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+(?:_\d+)*|(?=\.\d))(?:\.\d*)?(?:e[+-]?\d{1,2})?"
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgtp])(ib|b)?|b)?", re.IGNORECASE)


def parse_number(text: str) -> Decimal:
    """Read 1170301, 1,170,301 or 1e6 exactly."""
    text = text.strip()
    if not re.fullmatch(_NUMBER, text, re.IGNORECASE):
        hint = f" with a decimal point, as in {text.replace(',', '.')}" if re.fullmatch(r"\d*,\d+", text) else ""
        raise ValueError(f"expected a number{hint}")
    return Decimal(text.replace(",", ""))


def parse_fraction(text: str) -> Decimal:
    """Read a number that is usually small, such as a step's seconds. There a comma may well be a decimal one."""
    _refuse_two_readings(text, ",")
    return parse_number(text)


def parse_count(text: str) -> int:
    _refuse_two_readings(text, ".")
    number = parse_number(text)
    if number != number.to_integral_value():
        raise ValueError("expected a whole number")
    return int(number)


def parse_size(text: str) -> Decimal:
    """Read bytes. K and KiB are binary, KB is decimal."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError("expected bytes, or a size such as 4MiB")
    number, prefix, suffix = match.groups("")
    if not prefix:
        _refuse_two_readings(number, ".")
    base = 1000 if suffix.lower() == "b" else 1024
    power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
    return parse_number(number) * Decimal(base) ** power


def parse_memory(text: str) -> Decimal:
    """Read bytes from a number of GiB, or from a size. mlpstorage's GB are GiB, so here every unit is binary."""
    if not (match := _SIZE.fullmatch(text.strip())):
        raise ValueError("expected GiB, or a size such as 1TB")
    number, prefix, _ = match.groups("")
    # 251.123 is a host's measured memory, but 1.024 is not.
    if prefix.lower() in ("", "g") and number[1:2] == ".":
        _refuse_two_readings(number, ".")
    return parse_size(f"{number}{prefix or 'G'}")


def _refuse_two_readings(text: str, mark: str) -> None:
    """Refuse a number that has two readings. Some countries group thousands with others' decimal mark."""
    if match := re.fullmatch(rf"([1-9]\d{{0,2}})[{mark}](\d{{3}})", text.strip()):
        small = f"{match[1]}.{match[2]}".rstrip("0").rstrip(".")
        raise ValueError(f"it could mean {small} or {match[1]}{match[2]}; write it without a mark between thousands")


def size(count: float | None) -> str:
    if count is None:
        return "-"
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if abs(count) < 999.5 or unit == "PiB":
            break
        count /= 1024
    digits = 0 if unit == "B" or abs(count) >= 99.95 else 1 if abs(count) >= 9.995 else 2
    return f"{count:.{digits}f} {unit}"


def rate(bytes_per_s: float | None) -> str:
    return "-" if bytes_per_s is None else f"{size(bytes_per_s)}/s"


def percent(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{value:.{digits}f}%"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if 0 < seconds < 0.0009995:
        return f"{seconds * 1e6:.3g} us"
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def clock(seconds: float | None) -> str:
    """Elapsed or remaining time, where whole seconds are enough."""
    if seconds is None:
        return "-"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
