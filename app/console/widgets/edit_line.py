"""The line on which a view's filter or a form's field is typed. It is out of sight otherwise."""

from collections.abc import Callable
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.widget import Widget
from textual.widgets import Input
from textual.widgets.input import Selection


class EditLine(Input):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,tab", "keep", "keep", key_display="enter"),
        Binding("escape", "undo", "undo"),
    ]

    def __init__(self, changed: Callable[[], None], hint: str = "") -> None:
        self._changed = changed
        self._view: Widget | None = None
        super().__init__(placeholder=hint, compact=True, select_on_focus=False)
        # A blinking cursor would keep an idle SSH link busy.
        self.cursor_blink = self.display = False
        self._before = ""

    def open(self, view: Widget, value: str | None = None, typed: str = "") -> None:
        """Start editing, and give the keys back to `view` afterwards. `typed` replaces the value."""
        self._view, self._before = view, self.value if value is None else value
        self.value, self.display = typed or self._before, True
        self.selection = Selection(len(typed), len(self.value))
        self.screen.set_focus(self)

    def watch_value(self) -> None:
        if self._view:
            self._changed()

    def action_keep(self) -> None:
        self.screen.set_focus(self._view)
        self.display = False

    def action_undo(self) -> None:
        self.value = self._before
        self.action_keep()
