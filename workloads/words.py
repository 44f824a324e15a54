"""Pieces of the sentences that people read."""

from collections.abc import Sequence

_MOST_NAMED = 6


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def some_of(names: Sequence[str]) -> str:
    """Name the first few, and say how many more there are."""
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
