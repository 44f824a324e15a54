"""What a watched rank waits on: a chain of links from its main thread outwards, and that chain in words."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

WaitKind = Literal["file", "mapped-file", "socket", "pipe", "child", "lock", "timer"]


class Link(Struct, frozen=True, gc=False):
    """One thread's wait."""

    pid: int
    kind: WaitKind
    # A path, or an address and port.
    target: str | None
    for_s: float
    # Of a pipe, a child or a lock: the process that it leads to, and what that does if it does not wait in turn.
    leads_to: int | None = None
    that_one: Literal["runs", "is stopped"] | None = None


def described(rank: int, chain: Sequence[Link]) -> str:
    """Say it in one line, as in "rank 3 waits for worker 4121, which has waited 14 s for an answer from ..."."""
    last, text = chain[-1], f"rank {rank}"
    for link in chain:
        if link.leads_to and link.leads_to != link.pid:
            text += f" waits for worker {link.leads_to}, which"
        elif link.leads_to:
            text += " waits for another of its threads, which"
    if last.that_one:
        return f"{text} {last.that_one}"
    return f"{text} {'waits' if last.for_s < 1 else f'has waited {last.for_s:.0f} s'} {_for_what(last)}"


def _for_what(link: Link) -> str:
    match link.kind:
        case "file":
            return f"for {link.target or 'a file'}"
        case "mapped-file":
            return f"for a page of {link.target or 'a mapped file'}"
        case "socket":
            return f"for an answer from {link.target}" if link.target else "on a socket"
        case "lock":
            return f"for a lock on {link.target}" if link.target else "for a lock"
        case "child":
            return "for a child"
    return f"on a {link.kind}"
