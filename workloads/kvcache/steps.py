"""What a worker asks of whoever drives it: a rank's thread, or a simulated clock.

A worker is a generator. It yields these, and is sent the seconds that each took. Only one runs at a time.
"""

from collections import deque
from collections.abc import Callable, Generator
from typing import Literal, NamedTuple, TypeVar

Answer = TypeVar("Answer")


class Transfer(NamedTuple):
    verb: Literal["read", "write", "remove"]
    key: int
    size: int


class Gate:
    """A semaphore. A worker that yields one is left until the function that its driver puts in `waiting` is called."""

    __slots__ = ("free", "waiting")

    def __init__(self, free: int) -> None:
        self.free = free
        self.waiting: deque[Callable[[], None]] = deque()

    def enter(self) -> "Steps[None]":
        if self.free:
            self.free -= 1
        else:
            yield self

    def leave(self) -> None:
        if self.waiting:
            self.waiting.popleft()()
        else:
            self.free += 1


# A number is a sleep of that many seconds.
Steps = Generator[Transfer | Gate | float, float, Answer]
