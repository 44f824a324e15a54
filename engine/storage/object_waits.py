"""Wait for one of obstore's async calls in an ordinary thread.

A plain call runs in the thread that makes it, which is then woken for each piece of the body: 30 times for 315 KiB
over TLS. An async call runs on obstore's own threads, and wakes ours once.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar, cast

Answer = TypeVar("Answer")


class _Handover:
    """All that obstore asks of an event loop. A real one would take three descriptors in each thread."""

    create_future = Future

    @staticmethod
    def call_soon_threadsafe(complete: Callable[..., None], *arguments: Any, **_: Any) -> None:
        complete(*arguments)


def awaited(call: Callable[[], Awaitable[Answer]]) -> Answer:
    running = asyncio._get_running_loop()
    asyncio._set_running_loop(cast(asyncio.AbstractEventLoop, _Handover))
    try:
        future = cast(Future[Answer], call())
    finally:
        asyncio._set_running_loop(running)
    return future.result()
