"""The planner: a form, what the plan would need, and the rules' verdict, all as one types."""

import shlex
from functools import partial
from typing import Any, ClassVar

from msgspec.structs import replace
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.content import Content

from feedbench.app.console import plan_preview
from feedbench.app.console.navigator import Starter
from feedbench.app.console.plan_preview import PlanPreview
from feedbench.app.console.screens.base import Page, footer
from feedbench.app.console.screens.dialogs import Commands, Confirm, Prompt
from feedbench.app.console.widgets.edit_line import EditLine
from feedbench.app.console.widgets.rules import COLOURS, rule_lines
from feedbench.app.console.widgets.table import Table, TableColumn
from feedbench.app.console.widgets.text import Text, labelled
from feedbench.app.console.widgets.title_bar import TitleBar
from feedbench.app.output import printable
from feedbench.app.reports import verdicts
from feedbench.engine import api
from feedbench.engine.api import Inspection
from feedbench.engine.jobs.form import Field, Form, form_of, options_of
from feedbench.engine.options import values
from feedbench.engine.options.saved_plan import SavedPlan
from feedbench.engine.records import plan_files
from feedbench.workloads.errors import Refusal
from feedbench.workloads.rules.verdict import Verdict

_TYPING_PAUSE_S = 0.3
# Its border, padding and scroll bar.
_PANEL_EDGES = 6
_SEARCH_HINT = "It doubles the accelerators in trials of 5 s until AU is below the target, and ends with one whole run."


class Planner(Page):
    AUTO_FOCUS = "Table"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "edit", "edit", key_display="enter", tooltip="Change the field"),
        Binding("right,l", "turn(1)", show=False, priority=True, tooltip="The next choice"),
        Binding("left,h", "turn(-1)", show=False, priority=True),
        *(Binding(key, f"type({key!r})", show=False) for key in "0123456789/~"),
        Binding("r", "start('run')", "run", tooltip="Run the plan, and first generate its dataset if there is none"),
        Binding("t", "start('trial')", "trial", tooltip="Run it for about ten seconds"),
        Binding("c", "close", "make CLOSED", tooltip="Change the plan to fit the CLOSED rules"),
        Binding("g", "start('datagen')", show=False, tooltip="Generate the dataset"),
        Binding("S", "start('series')", show=False, tooltip="Run the rules' whole series"),
        Binding("f", "start('search')", show=False, tooltip="Find the most accelerators that the storage feeds"),
        Binding("y", "copy", "copy", tooltip="Copy the --batch command or the official one"),
        Binding("w", "save", show=False, tooltip="Save the plan to a file"),
        Binding("o", "load", show=False, tooltip="Open a saved plan"),
        Binding("escape", "dismiss", "back", tooltip="Go back"),
    ]
    TERMS: ClassVar[dict[str, str]] = {
        "*": "The CLOSED rules fix this field.",
        "(dim)": "A default, which the field stands for while it is empty.",
        "CLOSED": "The division whose results compare with each other. OPEN allows a few more changes.",
        "invalid": verdicts.STILL_VALID,
        "Demand": "What the accelerators would read if no step ever waited.",
    }

    def __init__(self, plan: SavedPlan) -> None:
        super().__init__()
        self.saved = plan
        self._preview: PlanPreview | None = None
        self._problem = ""
        # The plan that the storage was last looked at for, and what was found.
        self._site: tuple[SavedPlan, Inspection[Any] | Refusal] | None = None
        self._starting = False
        # The last that could be worked out, for the defaults, and the field whose change has spoilt it.
        self._last: PlanPreview | None = None
        self._spoilt_by = ""
        self._editor = EditLine(self._typed)
        columns: list[TableColumn[Field]] = [
            TableColumn("", 13, lambda field: field.label + "*" * field.fixed, left=True),
            TableColumn(
                "",
                10,
                self._shown,
                left=True,
                widest=200,
                keeps_end=True,
                tone=lambda field: "lit" if self._job_form.value(self.saved, field.name) else "muted",
            ),
        ]
        self._form = Table(columns, lambda field: field.label, classes="panel")
        self._form.border_title, self._form.border_subtitle = "Plan", "* fixed by CLOSED"

    @property
    def _job_form(self) -> Form[Any]:
        return form_of(self.saved.job)

    def compose(self) -> ComposeResult:
        yield TitleBar("plan a run")
        yield Horizontal(self._form, VerticalScroll(Text(id="plan-preview"), classes="panel padded"), id="planner")
        yield self._editor
        yield Text(id="field-hint")
        yield Text(id="more-keys")
        yield footer()

    def on_screen_resume(self) -> None:
        """Look at the storage again, because a dataset may have been generated meanwhile."""
        self._assess(self.saved)
        if self._preview and self._preview.settled:
            self._look(self.saved)

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def _value(self, field: Field) -> str:
        return self._job_form.value(self.saved, field.name) or (
            self._last.default(field.name) if self._last and self._last.job == self.saved.job else ""
        )

    def _shown(self, field: Field) -> str:
        text = self._value(field)
        return f"< {text} >" if field.choices and field == self._form.current else text

    def _assess(self, plan: SavedPlan) -> None:
        self.saved, site = plan, self._site[1] if self._site and self._site[0] == plan else None
        self._problem = str(site) if isinstance(site, Refusal) else ""
        try:
            self._preview = self._last = PlanPreview(plan, site if isinstance(site, Inspection) else None)
        except Refusal as refusal:
            if self._preview:
                self._spoilt_by = f"{self._form.current.label}: " if self._form.current else ""
            self._preview, self._problem = None, f"{self._spoilt_by}{refusal}"
        if self._preview and not site:
            self.set_timer(_TYPING_PAUSE_S, partial(self._look_if_still, plan))
        self._draw()

    def _look_if_still(self, plan: SavedPlan) -> None:
        if plan == self.saved:
            self._look(plan)

    @work(thread=True)
    def _look(self, plan: SavedPlan) -> None:
        console = self.console
        found: Inspection[Any] | Refusal
        try:
            found = plan_preview.look(plan)
        except Refusal as refusal:
            found = refusal
        console.from_thread(self._take, plan, found)

    def _take(self, plan: SavedPlan, found: Inspection[Any] | Refusal) -> None:
        if plan == self.saved:
            self._site = plan, found
            self._assess(plan)

    def _draw(self) -> None:
        if self not in self.app.screen_stack:
            return
        self._form.show(self._job_form.fields(self.saved))
        self.on_table_moved()
        panel, seen = self.query_one("#plan-preview", Text), self._preview
        width = self.size.width - self._form.outer_size.width - _PANEL_EDGES
        parts = [Content.styled(printable(self._problem), "bold $error")] if self._problem else []
        if seen:
            figures = [(f.label, Content.styled(f.text, "bold $error" if f.troubling else "")) for f in seen.figures()]
            parts += [labelled(figures, width), *(Content.styled(printable(text), "$warning") for text in seen.notices)]
            if seen.verdict:
                parts.append(Content.assemble(_headline(seen, seen.verdict), "\n", rule_lines(seen.verdict, width)))
        keys = "g generate  " * self._can("datagen") + "f search  " * self._can("search")
        self.query_one("#more-keys", Text).show(f"{keys}S series  w save  o open  tab scroll the rules")
        panel.show(Content("\n\n").join(parts))
        self.query_one(TitleBar).show("starting..." if self._starting else seen.group.title if seen else "")

    def on_table_moved(self) -> None:
        self.query_one("#field-hint", Text).show(self._form.current.hint if self._form.current else "")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("edit", "turn", "type"):
            field = self._form.current if self.focused is self._form else None
            return bool(field and (action == "edit" or bool(field.choices) == (action == "turn")))
        return action != "start" or self._can(parameters[0])

    def _can(self, what: object) -> bool:
        if what == "search":
            return any(command.action == "search" for command in self._job_form.load.commands)
        return what != "datagen" or self._job_form.generates

    def action_type(self, character: str) -> None:
        assert self._form.current
        self._editor.open(self._form, self._job_form.value(self.saved, self._form.current.name), typed=character)

    def action_edit(self) -> None:
        if (field := self._form.current) and field.choices:
            self.action_turn(1)
        elif field:
            self._editor.open(self._form, self._job_form.value(self.saved, field.name))

    def action_turn(self, by: int) -> None:
        field = self._form.current
        assert field
        now, choices = self._job_form.value(self.saved, field.name), field.choices
        at = choices.index(now) if now in choices else 0
        self._assess(self._job_form.changed(self.saved, field.name, choices[(at + by) % len(choices)]))

    def _typed(self) -> None:
        if field := self._form.current:
            try:
                self._assess(self._job_form.changed(self.saved, field.name, self._editor.value.strip()))
            except Refusal as refusal:
                self._problem = str(refusal)
                self._draw()

    def _valid(self) -> PlanPreview:
        if not self._preview:
            raise Refusal(self._problem)
        return self._preview

    def action_close(self) -> None:
        with self.console.complaining():
            before = {field: self._value(field) for field in self._job_form.fields(self.saved)}
            self._assess(self._job_form.closed(self.saved, self._valid().group))
            changed = [
                f"{field.label} {self._value(field) or 'empty'}"
                for field, old in before.items()
                if self._value(field) != old
            ]
            self.console.tell(
                f"Changed: {', '.join(changed)}." if changed else "Nothing more can be changed from here."
            )

    def action_copy(self) -> None:
        with self.console.complaining():
            own = ["feedbench", *self._job_form.command_line(self.saved), "--batch"]
            commands = {"The same run, without the console": shlex.join(own)}
            if words := api.official_command(self._valid().group):
                commands["The official tool, which a submission needs"] = shlex.join(words)
            self.app.push_screen(Commands(commands), self.console.copy)

    def action_save(self) -> None:
        def save(name: str) -> None:
            plan_files.save(self.saved, path := values.typed_path(name))
            self.console.tell(f"Saved {path}. --plan reads it too.")

        self.app.push_screen(Prompt("Save the plan", "A YAML file", "plan.yaml", save))

    def action_load(self) -> None:
        def load(name: str) -> None:
            loaded = plan_files.load(values.typed_path(name))
            # This refuses a job that has no form.
            form_of(loaded.job)
            self.saved = loaded

        self.app.push_screen(Prompt("Open a plan", "A saved plan, or a run's plan.json", "plan.yaml", load))

    def action_start(self, what: str) -> None:
        if not self._starting:
            with self.console.complaining():
                self._valid()
                self._starting = True
                self._draw()
                self._prepare(what, self.saved)

    @work(thread=True)
    def _prepare(self, what: str, saved: SavedPlan) -> None:
        """Look at the storage afresh before a start, because that decides whether to generate first."""
        console = self.console
        with console.complaining():
            seen = PlanPreview(saved, plan_preview.look(saved))
            running = (
                form_of(saved.job).shortened(saved.with_settings({"division": ""}), seen.group)
                if what == "trial"
                else saved
            )
            options = replace(options_of(running), series=what == "series")
            start = plan_preview.starter(
                replace(options, ranks=None) if what == "search" else options, what == "search"
            )
            if seen.generation and (what == "datagen" or seen.needs_dataset):
                title = "Generate the dataset?" if what == "datagen" else "Generate the dataset first?"
                question = Confirm(title, seen.generation.description, "Generate")
                generate = plan_preview.starter(seen.generation.options)
                console.from_thread(self._ask, question, generate, None if what == "datagen" else start)
            elif hint := {"series": form_of(saved.job).series_hint, "search": _SEARCH_HINT}.get(what):
                console.from_thread(
                    self._ask, Confirm(f"Start the {what}?", f"{seen.group.title}\n{hint}", "Start"), start
                )
            else:
                console.launch(start)
        self._starting = False
        console.from_thread(self._draw)

    def _ask(self, question: Confirm, start: Starter, then: Starter | None = None) -> None:
        launch = partial(self.console.in_background, partial(self.console.launch, start, then))
        self.app.push_screen(question, lambda sure: launch() if sure else None)


def _headline(seen: PlanPreview, verdict: Verdict) -> Content:
    if not seen.settled:
        return Content.styled("The verdict waits for a look at the storage.", "$text-muted")
    colour = COLOURS["closed"] if verdict.division == "closed" else "$warning"
    headline = Content.styled(f"{verdicts.headline(verdict)}.", f"bold {colour}")
    return headline if verdict.submittable or seen.group.submission.mode else headline + f" {verdicts.STILL_VALID}"
