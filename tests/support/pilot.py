"""The console under Textual's Pilot."""

import asyncio
import contextlib
import functools
import os
import time
from pathlib import Path

from feedbench.app.console.app import Console

_SNAPSHOTS = Path(__file__).parents[1] / "app/console/snapshots"


class Driver:
    def __init__(self, pilot):
        self.app, self.press, self.resize = pilot.app, pilot.press, pilot.resize_terminal
        self._pilot = pilot

    def screen(self):
        return "".join(f"{strip.text.rstrip()}\n" for strip in self.app.screen._compositor.render_strips())

    async def type(self, text):
        await self.press(*text, "enter")

    async def shows(self, *texts, without=()):
        """The deadline only keeps a broken test from hanging."""
        deadline = time.monotonic() + 60
        while True:
            await self._pilot.pause(0.02)
            screen = self.screen()
            if all(text in screen for text in texts) and not any(text in screen for text in without):
                return screen
            assert time.monotonic() < deadline, f"gave up waiting for {texts} without {without}:\n{screen}"

    async def matches(self, name):
        """With UPDATE_SNAPSHOTS=1 it writes the snapshot. Read the difference before you commit it."""
        await self.app.workers.wait_for_complete()
        await self._pilot.pause(0.1)
        path = _SNAPSHOTS / f"{name}.txt"
        if os.environ.get("UPDATE_SNAPSHOTS"):
            path.write_text(self.screen(), "utf-8")
        await self.shows(path.read_text("utf-8"))


@contextlib.asynccontextmanager
async def opened(size=(80, 24), **options):
    async with Console(None, **options).run_test(size=size, notifications=True) as pilot:
        yield Driver(pilot)


def in_a_loop(test):
    """Lets pytest run an `async def` test."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run
