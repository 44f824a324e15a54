"""What is the same on every screen: themes, ASCII, help, the palette, and how work on threads reports back."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, ClassVar

from textual import events
from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.dom import DOMNode
from textual.filter import LineFilter
from textual.screen import Screen
from textual.widgets import Input
from textual.worker import get_current_worker

from feedbench import themes
from feedbench.app.console import preferences
from feedbench.app.console.ascii import AsciiOnly
from feedbench.app.console.screens.base import Page
from feedbench.app.console.screens.dialogs import Help, Prompt
from feedbench.app.output import printable
from feedbench.workloads.errors import Refusal


class Shell(App[None]):
    CSS_PATH = themes.STYLE_SHEET
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark,f1", "help", "help", key_display="?", tooltip="Show the keys, and what the words mean"),
        Binding("q", "quit", "quit", tooltip="Leave the console; runs go on"),
        Binding(
            "ctrl+c", "interrupt", show=False, priority=True, tooltip="Leave, and stop a run that this command started"
        ),
        Binding("ctrl+p", "command_palette", show=False, priority=True, tooltip="Every action by name, and the themes"),
    ]

    def __init__(self, ascii_only: bool) -> None:
        self._ascii = AsciiOnly(enabled=False)
        super().__init__()
        self.animation_level = "none"
        self._preferences, self._unread = preferences.Preferences(), None
        try:
            self._preferences = preferences.load()
        except (Refusal, OSError):
            # A theme is no reason to keep anybody from a run.
            self._unread = Refusal(
                f"{preferences.path()} cannot be read, so the console has its defaults. Remove that file."
            )
        unicode = (sys.stdout.encoding or "").lower().startswith("utf")
        self._ascii.enabled = ascii_only or self._preferences.ascii_only or not unicode
        built_in, own = list(self.available_themes), themes.load()
        for theme in own:
            self.register_theme(theme)
        # Sixteen colours have too few greys for the usual theme.
        usual = "high-contrast" if self.console.color_system == "standard" else themes.DEFAULT
        self.theme = next((theme.name for theme in own if theme.name == self._preferences.theme), usual)
        for name in built_in:
            self.unregister_theme(name)

    def on_ready(self) -> None:
        if self._unread:
            self.complain(self._unread)

    async def on_event(self, event: events.Event) -> None:
        """A slow link delivers keys in bursts. Textual would route them all before the first had moved the focus."""
        if isinstance(event, events.Key) and not event.is_forwarded and isinstance(self.screen, Page | Prompt):
            if isinstance(line := self.screen.focused, Input) and event.is_printable and event.character:
                line.replace(event.character, *line.selection)
                return
            active = self.screen.active_bindings.get(event.key)
            if active and await self.run_action(active.binding.action, active.node):
                return
        await super().on_event(event)

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *[self._ascii] * self._ascii.enabled]

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for (node, action), binding in _explained(screen).items():
            if action != "command_palette":
                yield SystemCommand(binding.tooltip, "", partial(self.run_action, action, node))
        for name in self.available_themes:
            yield SystemCommand(f"Theme: {name}", "", partial(self._choose, theme=name))
        drawing = "Draw with Unicode" if self._ascii.enabled else "Draw in ASCII only"
        yield SystemCommand(drawing, "", partial(self._choose, ascii_only=not self._ascii.enabled))

    def _choose(self, theme: str | None = None, ascii_only: bool | None = None) -> None:
        if theme:
            self.theme = self._preferences.theme = theme
        if ascii_only is not None:
            self._ascii.enabled = self._preferences.ascii_only = ascii_only
            for screen in self.screen_stack:
                for widget in screen.query("*"):
                    widget.refresh()
        with self.complaining():
            if self._unread:
                raise self._unread
            preferences.save(self._preferences)

    def action_help(self) -> None:
        keys = [(self.get_key_display(binding), binding.tooltip) for binding in _explained(self.screen).values()]
        self.push_screen(Help(keys, self.screen.TERMS if isinstance(self.screen, Page) else {}))

    def tell(self, text: str) -> None:
        self.clear_notifications()
        self.notify(printable(text), markup=False)

    def warn(self, text: str) -> None:
        self.notify(printable(text), severity="warning", timeout=15, markup=False)

    def complain(self, problem: Refusal | OSError) -> None:
        text = f"{problem.filename}: {problem.strerror}." if isinstance(problem, OSError) else str(problem)
        self.notify(printable(text), severity="error", timeout=15, markup=False)

    @contextlib.contextmanager
    def complaining(self) -> Iterator[None]:
        """Bad input and missing files become a message. It may be used on any thread."""
        try:
            yield
        except (Refusal, OSError) as problem:
            self.complain(problem)

    def in_background(self, job: Callable[[], str | None]) -> None:
        """Run a job on a worker thread, and show the message that it returns."""

        def work() -> None:
            with self.complaining():
                if outcome := job():
                    self.tell(outcome)

        self.run_worker(work, thread=True)

    def from_thread(self, call: Callable[..., object], *arguments: object) -> None:
        """Make a call on the UI's thread from a worker, unless the worker's screen has been left."""
        worker = get_current_worker()

        def call_if_wanted() -> None:
            if not worker.is_cancelled and (worker.node is self or worker.node in self.screen_stack):
                call(*arguments)

        if not worker.is_cancelled and self.is_running:
            with contextlib.suppress(CancelledError):
                self.call_from_thread(call_if_wanted)


def _explained(screen: Screen[Any]) -> dict[tuple[DOMNode, str], Binding]:
    """Return the bindings that work now, by their owner and name, each under its first key."""
    found: dict[tuple[DOMNode, str], Binding] = {}
    for active in screen.active_bindings.values():
        if active.binding.tooltip and active.binding.key != "ctrl+q":
            found.setdefault((active.node, active.binding.action), active.binding)
    return found
