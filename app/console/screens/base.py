"""What all screens share, and what the screens of one run share."""

from typing import ClassVar, cast

from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Footer

from feedbench.app.console.following import Following
from feedbench.app.console.navigator import Navigator
from feedbench.app.console.playback import Playback
from feedbench.app.console.screens.dialogs import Prompt
from feedbench.app.console.widgets.title_bar import TitleBar
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal


class Page(Screen[None]):
    # What the screen's words mean, for the help.
    TERMS: ClassVar[dict[str, str]] = {}

    @property
    def console(self) -> Navigator:
        return cast(Navigator, self.app)


def footer() -> Footer:
    return Footer(show_command_palette=False, compact=True)


class RunPage(Page):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "pause", "pause", tooltip="Freeze the view, or go on"),
        Binding("s", "stop", "stop", tooltip="Stop the run, after asking"),
        Binding("right_square_bracket", "replay('step', 1)", show=False, key_display="]", tooltip="One second on"),
        Binding("left_square_bracket", "replay('step', -1)", show=False, key_display="[", tooltip="One second back"),
        Binding("full_stop", "replay('skip', 1)", show=False, key_display=".", tooltip="Skip on"),
        Binding("comma", "replay('skip', -1)", show=False, key_display=",", tooltip="Skip back"),
        Binding("plus,equals_sign", "replay('speed', 1)", show=False, key_display="+", tooltip="Play faster"),
        Binding("minus", "replay('speed', -1)", show=False, key_display="-", tooltip="Play slower"),
        Binding("n", "replay('finding', 1)", show=False, tooltip="Jump to the next finding"),
        Binding("N", "replay('finding', -1)", show=False, tooltip="Jump to the previous finding"),
        Binding("g", "seek", show=False, tooltip="Go to a time"),
    ]

    def __init__(self, following: Following) -> None:
        super().__init__()
        self.following = following
        self.playback = following if isinstance(following, Playback) else None

    def show(self) -> None:
        """Draw what `following` holds now."""
        following, seen = self.following, self.following.snapshot
        state, colour = f"{seen.phase}  {units.clock(seen.elapsed_s)}" if seen else "starting", "$foreground"
        if playback := self.playback:
            pace = "end" if playback.at_end else f"{'paused ' * playback.paused}x{playback.speed}"
            state, colour = f"REPLAY {pace}  {state} of {units.clock(playback.end_s)}", "$accent"
        elif result := following.result:
            state, colour = result.status, "$error" if result.exit_code else "$success"
        elif age := following.stale_s:
            state, colour = f"STALE: no data for {age:.0f} s", "$error"
        elif following.paused:
            state, colour = f"PAUSED  {state}", "$warning"
        self.set_class(bool(following.stale_s), "stale")
        self.query_one(TitleBar).show(state, colour)

    def on_screen_resume(self) -> None:
        self.call_after_refresh(self.console.redraw, self.following)

    def on_resize(self) -> None:
        self.call_after_refresh(self.console.redraw, self.following)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("replay", "seek"):
            return bool(self.playback)
        if action in ("stop", "pause") and self.following.result:
            return False
        return action != "stop" or not self.playback

    def action_pause(self) -> None:
        if self.playback and self.playback.at_end:
            self.playback.seek(0)
        self.following.paused = not self.following.paused
        self.show()

    def action_stop(self) -> None:
        self.console.ask_to_stop(self.following.run)

    def action_replay(self, what: str, direction: int) -> None:
        assert self.playback
        try:
            if what == "step":
                self.playback.step(direction)
            elif what == "skip":
                self.playback.skip(direction / 20)
            elif what == "speed":
                self.playback.change_speed(direction)
            elif not self.playback.jump_to_finding(direction):
                self.notify(f"No finding was raised {'after' if direction > 0 else 'before'} this.")
        except Refusal as damage:
            self.console.complain(damage)
        self.show()

    def action_seek(self) -> None:
        def go(text: str) -> None:
            assert self.playback
            parts = text.strip().split(":")
            if len(parts) > 3 or not all(part.isdecimal() and len(part) < 9 for part in parts):
                raise Refusal("Give seconds, M:SS or H:MM:SS.")
            self.playback.seek(sum(int(part) * 60**power for power, part in enumerate(reversed(parts))) + 0.49)

        self.app.push_screen(Prompt("Go to", "The time since the start, such as 90 or 1:30:00", "", go))
