"""What the console costs, on a pseudo-terminal and generated journals. Exits with 1 if a target is missed."""

import asyncio
import contextlib
import fcntl
import os
import pty
import select
import struct
import sys
import termios
import time

import psutil
from harness import Table, workspace
from support.cli import FEEDBENCH
from support.pilot import opened
from support.recordings import plan_for, record, ticks

from feedbench.engine.records.progress import ProgressTracker
from feedbench.engine.records.replay import Replay
from feedbench.engine.telemetry.protocol import Update

STEADY_S = 20


class Tty:
    def __init__(self, cli, words, size):
        self.started = time.monotonic()
        pid, self.fd = pty.fork()
        if not pid:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
            terminal = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "LANG": "C.UTF-8"}
            os.execve(FEEDBENCH, [FEEDBENCH, *map(str, words)], cli.env | terminal)
        self.process = psutil.Process(pid)

    def until(self, text):
        seen = b""
        while text.encode() not in seen:
            assert select.select([self.fd], [], [], 20)[0], f"never saw {text!r}"
            seen += os.read(self.fd, 1 << 16)
        return time.monotonic()

    def drain(self, seconds):
        end, count = time.monotonic() + seconds, 0
        while (left := end - time.monotonic()) > 0:
            try:
                count += len(os.read(self.fd, 1 << 16)) if select.select([self.fd], [], [], left)[0] else 0
            except OSError:
                # The console has gone.
                time.sleep(left)
        return count

    def answer_s(self, key, text):
        self.drain(0.37)
        pressed = time.monotonic()
        os.write(self.fd, key.encode())
        return self.until(text) - pressed

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)


def first_paint(table, cli, what, words, text):
    times = []
    for _ in range(5):
        with contextlib.closing(Tty(cli, words, (80, 24))) as tty:
            times.append(tty.until(text) - tty.started)
    table.row(f"First paint, {what}", f"{sorted(times)[2]:.2f} s, median of 5", "under 1 s", sorted(times)[2] < 1)


def large_run(table, cli, run, size):
    """At 30 times the speed each second brings new samples of every rank, as in a live run."""
    with contextlib.closing(Tty(cli, ["replay", run.path], size)) as tty:
        tty.until("worst first")
        for key, view in ("++++", "table"), ("2", "map"):
            os.write(tty.fd, b"g")
            tty.drain(0.5)
            os.write(tty.fd, b"0\r")
            tty.drain(0.5)
            os.write(tty.fd, key.encode())
            tty.drain(2)
            before = sum(tty.process.cpu_times()[:2])
            rate = tty.drain(STEADY_S) / STEADY_S / 1000
            cpu = 100 * (sum(tty.process.cpu_times()[:2]) - before) / STEADY_S
            name = f"4,096 ranks, {size[0]}x{size[1]}, {view}"
            table.row(f"{name}: CPU", f"{cpu:.1f}% of a core", "under 15%", cpu < 15)
            table.row(f"{name}: to the terminal", f"{rate:.1f} KB/s", "under 20 KB/s", rate < 20)
        keys = [
            pair
            for order in ("by rank", "by throughput", "by step", "by I/O wait")
            for pair in (("1", "[1 Ranks]"), ("o", order), ("O", order), ("3", "[3 Hosts]"), ("2", "[2 Map]"))
        ]
        answers = sorted(1000 * tty.answer_s(*pair) for pair in keys)
        measured = f"median {answers[10]:.0f} ms, slowest of 20 {answers[-1]:.0f} ms"
        table.row("  a key that sorts or changes the view", measured, "under 100 ms", answers[-1] < 100)
        rss = tty.process.memory_info().rss / 1e6
        table.row("  memory", f"{rss:.0f} MB", "under 250 MB", rss < 250)


async def a_day(table, run):
    """A day's updates as fast as they can be taken, of which each 30th is drawn."""
    plan, sizes = plan_for(32, 86400), []
    tracker = ProgressTracker(plan)
    async with opened(run=run, replay=Replay(run)) as ui:
        await ui.press("space")
        following = ui.app.screen.following
        for number, tick in enumerate(ticks(plan, 86400), 1):
            following.paused = False
            following.take(Update(number, tracker.add(tick, []), 0), [])
            following.paused = True
            if not number % 30:
                ui.app.redraw(following)
                await asyncio.sleep(0.02)
            if not number % 21600:
                sizes.append(psutil.Process().memory_info().rss / 1e6)
    measured = f"{', '.join(f'{size:.0f}' for size in sizes)} MB"
    table.row("Memory after 6, 12, 18 and 24 hours", measured, "within 5%", sizes[-1] < 1.05 * sizes[0])


def main():
    table = Table()
    with workspace(None) as (cli, _):
        os.environ.update(cli.env)
        large = record(cli.results, 4096, 1200, hosts=128, name="large", diagnosed=False)
        long = record(cli.results, 16, 8 * 3600, name="long", diagnosed=False)
        for run, rank_hours in (long, 16 * 8), (large, 4096 / 3):
            table.row(
                f"Journal of {run.subject.placement.ranks:,} ranks",
                f"{run.journal_file.stat().st_size / rank_hours / 1000:.0f} KB a rank-hour",
            )
        first_paint(table, cli, "home", [], "2 runs")
        first_paint(table, cli, "replay of 8 hours", ["replay", long.path], "worst first")
        first_paint(table, cli, "replay of 4,096 ranks", ["replay", large.path], "worst first")
        for size in (80, 24), (160, 48):
            large_run(table, cli, large, size)
        asyncio.run(a_day(table, record(cli.results, 32, 3, name="short")))
    sys.exit(bool(table.missed))


if __name__ == "__main__":
    main()
