"""Small questions and notices, over another screen."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Button, Input

from feedbench.app.console.widgets.text import Text, heading, labelled
from feedbench.app.output import printable
from feedbench.workloads.errors import Refusal


class Confirm(ModalScreen[bool]):
    """Cancel has the focus."""

    AUTO_FOCUS = "#no"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,n", "dismiss(False)", show=False),
        Binding("y", "dismiss(True)", show=False),
        Binding("left,right", "app.focus_next", show=False),
    ]

    def __init__(self, question: str, target: str, action: str) -> None:
        super().__init__()
        self._question, self._target, self._action = question, target, action

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog wide" if self._target.count("\n") > 3 else "dialog") as dialog:
            dialog.border_title = self._question
            yield Text(printable(self._target))
            with Horizontal(classes="buttons"):
                yield Button("Cancel (n)", id="no", compact=True)
                yield Button(f"{self._action} (y)", id="yes", compact=True)

    def on_button_pressed(self, pressed: Button.Pressed) -> None:
        self.dismiss(pressed.button.id == "yes")


class Prompt(ModalScreen[None]):
    """Asks for a line of text, and stays open for as long as `use` refuses it."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", show=False)]

    def __init__(self, title: str, hint: str, value: str, use: Callable[[str], None]) -> None:
        super().__init__()
        self._title, self._hint, self._value, self._use = title, hint, value, use

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title, dialog.border_subtitle = self._title, "Enter accepts, Esc cancels"
            line = Input(self._value, compact=True)
            line.cursor_blink = False
            yield line
            yield Text(self._hint, classes="hint")

    def on_input_submitted(self, submitted: Input.Submitted) -> None:
        try:
            self._use(submitted.value)
        except Refusal as refusal:
            self.query_one(Text).show(Content.styled(printable(str(refusal)), "$error"))
        else:
            self.dismiss()


class Commands(ModalScreen[str]):
    """Commands to copy. It returns the one that was chosen."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q", "dismiss", show=False),
        Binding("1,y,enter", "choose(0)", show=False),
        Binding("2", "choose(1)", show=False),
    ]

    def __init__(self, commands: Mapping[str, str]) -> None:
        super().__init__()
        self._commands = commands

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog wide") as dialog:
            dialog.border_title, dialog.border_subtitle = "Copy a command", "Its number copies it, Esc closes"
            parts = (
                Content.assemble(heading(f"{number}  {name}\n"), printable(command))
                for number, (name, command) in enumerate(self._commands.items(), 1)
            )
            yield Text(Content("\n\n").join(parts))

    def action_choose(self, nth: int) -> None:
        if nth < len(self._commands):
            self.dismiss(list(self._commands.values())[nth])


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,f1", "dismiss", show=False)]

    def __init__(self, keys: list[tuple[str, str]], terms: Mapping[str, str]) -> None:
        super().__init__()
        self._keys, self._terms = keys, terms

    def compose(self) -> ComposeResult:
        width = min(self.app.size.width, 78) - 7
        with VerticalScroll(classes="dialog wide") as dialog:
            dialog.border_title, dialog.border_subtitle = "Help", "Arrows scroll, Esc closes"
            parts = [heading("Keys"), labelled(self._keys, width)]
            parts += [heading("\nWords"), labelled(self._terms.items(), width)] if self._terms else []
            yield Text(Content("\n").join(parts))
