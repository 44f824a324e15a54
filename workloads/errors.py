"""The two errors that reach a person as a message and never as a traceback."""

from collections.abc import Iterable


class Refusal(Exception):
    """Work cannot start. The text says what is wrong, where, and what to do."""


class Damaged(Exception):
    """A file holds less than it should. The text continues a sentence that begins with its name."""


def nearest(word: str, known: Iterable[str]) -> str:
    # Every rank loads this module, and none has a use for difflib's memory.
    import difflib

    return difflib.get_close_matches(word, list(known), n=1, cutoff=0)[0]
