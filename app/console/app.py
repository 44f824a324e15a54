"""The console: which screen leads to which, and what signals mean."""

import asyncio
import signal
from functools import partial
from pathlib import Path

from textual.screen import Screen

from feedbench.app.console import plan_preview
from feedbench.app.console.following import Following
from feedbench.app.console.navigator import Starter
from feedbench.app.console.playback import Playback
from feedbench.app.console.screens.base import Page, RunPage
from feedbench.app.console.screens.dialogs import Confirm
from feedbench.app.console.screens.home import Home
from feedbench.app.console.screens.live import Live
from feedbench.app.console.screens.mix import MixLive
from feedbench.app.console.screens.planner import Planner
from feedbench.app.console.screens.rank import RankDetail
from feedbench.app.console.screens.result import ResultPage
from feedbench.app.console.shell import Shell
from feedbench.app.output import let_go_of_the_terminal
from feedbench.engine import api
from feedbench.engine.options.saved_plan import SavedPlan
from feedbench.engine.records import plan_files, sequence
from feedbench.engine.records.replay import Replay
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.telemetry.finding import Finding


class Console(Shell):
    def __init__(
        self,
        results_dir: Path | None,
        ascii_only: bool = False,
        run: Run | None = None,
        owned: bool = False,
        stay: bool = False,
        replay: Replay | None = None,
    ) -> None:
        """Open on `run`, if there is one. Ctrl-C stops that run if it is `owned`; with `stay`, leaving does too."""
        super().__init__(ascii_only)
        self._results_dir, self._run, self._owned, self._replay = results_dir, run, owned, replay
        self.confined = stay
        self.stopping = False
        # To be printed when the terminal is a terminal again.
        self.parting_lines: list[str] = []
        self._planner: Planner | None = None
        # A generation's id, and the run that waits for it.
        self._queued: dict[str, Starter] = {}
        self._launched: list[Run] = []

    def on_mount(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self.action_interrupt)
        loop.add_signal_handler(signal.SIGHUP, self._hang_up)
        if not self._run:
            self.push_screen(Home(self._results_dir))
        elif self._replay:
            self.push_screen(Live(Playback(self._run, self._replay), onward=False))
        else:
            self.open_run(self._run, onward=self._owned)

    def on_unmount(self) -> None:
        self.parting_lines += [
            f"{run.id} goes on. `feedbench` leads back to it." for run in self._launched if run.is_live()
        ]

    async def action_quit(self) -> None:
        if self.confined and self._run:
            self._stop(self._run)
        self.exit()

    def action_interrupt(self) -> None:
        if self._owned and self._run:
            self._stop(self._run)
        self.exit()

    def _hang_up(self) -> None:
        """Let go of a terminal that is gone. Textual would go on reading from it and writing to it."""
        let_go_of_the_terminal()
        self.exit()

    def open_run(self, run: Run, onward: bool = False) -> None:
        with self.complaining():
            if onward or run.is_live():
                run.local_owner()
                self.push_screen(_live(run))
            else:
                following = Following(run)
                following.result = run.final_result()
                following.read_sequence()
                self.push_screen(ResultPage(following))

    def replay(self, run: Run, finding: Finding | None = None) -> None:
        """Play a run from its start, or pause it on a finding's culprit."""
        with self.complaining():
            playback = Playback(run, Replay(run))
            if finding:
                playback.seek(finding.raised_s)
                playback.paused = True
            self.push_screen(Live(playback, onward=False))
            if finding:
                self.push_screen(RankDetail(playback, (finding.culprits or finding.ranks)[0]))

    def plan(self, saved: SavedPlan | None = None) -> None:
        """Open the planner on a plan, or else where it was left."""
        saved = saved or (self._planner.saved if self._planner else plan_preview.first_plan(self._results_dir))
        self._planner = Planner(saved)
        self.push_screen(self._planner)

    def plan_again(self, run: Run) -> None:
        with self.complaining():
            self.plan(plan_files.of_run(run.plan))

    def launch(self, start: Starter, then: Starter | None = None) -> None:
        """Call this on a thread. `then` is started when the first run has completed, if that is still followed."""
        run = start(self.warn)
        self._launched.append(run)
        if then:
            self._queued[run.id] = then
        self.from_thread(self.open_run, run, True)

    def go_back(self) -> None:
        # The first of the stack is Textual's own.
        if len(self.screen_stack) > 2:
            self.pop_screen()
        elif not self.confined:
            self.switch_screen(Home(self._results_dir))

    def redraw(self, following: Following) -> None:
        page = next((screen for screen in reversed(self.screen_stack) if isinstance(screen, Page)), None)
        if isinstance(page, RunPage) and page.following is following and page.is_mounted and self.is_running:
            page.show()

    def run_ended(self, live: Screen[None], following: Following, result: Result, successor: Run | None) -> None:
        following.result = result
        # The end of a mix may have closed the screen of one of its groups.
        if live not in self.screen_stack:
            return
        while self.screen is not live:
            self.pop_screen()
        if successor:
            self.switch_screen(_live(successor))
        elif (then := self._queued.pop(result.run_id, None)) and not result.exit_code:
            self.pop_screen()
            self.tell("The dataset is ready. Starting the run.")
            self.in_background(partial(self.launch, then))
        else:
            self.switch_screen(ResultPage(following))

    def ask_to_stop(self, run: Run) -> None:
        with self.complaining():
            more = "\nThe runs that were to follow it will not start." * bool(sequence.of(run))
            more = "\nThe runs beside it stop too." if run.subject.has_neighbours else more
            question = Confirm("Stop this run?", f"{run.subject.title}\n{run.id}{more}", "Stop the run")
            self.push_screen(question, lambda sure: self._stop(run) if sure else None)

    def _stop(self, run: Run) -> None:
        with self.complaining():
            api.stop(run)
            self.stopping |= bool(self._run and self._run.id == run.id)

    def copy(self, text: str | None) -> None:
        """Copy by OSC 52, which reaches the user's own clipboard through SSH where the terminal allows it."""
        if text:
            self.copy_to_clipboard(text)
            self.parting_lines.append(text)
            self.tell("Copied, if your terminal allows it. It is also printed when you leave.")


def _live(run: Run) -> Page:
    """Return the screen that follows a run, and then those that the same command starts."""
    if run.subject.has_neighbours and (record := sequence.of(run)) and record.mix and record.members[-1].together:
        return MixLive(run, record)
    return Live(Following(run), onward=True)
