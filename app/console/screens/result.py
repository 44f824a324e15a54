"""How a run ended: its verdict, its figures, what limited it and its findings."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content

from feedbench.app.console.following import Following
from feedbench.app.console.screens.base import Page, footer
from feedbench.app.console.screens.dialogs import Prompt
from feedbench.app.console.screens.findings import Findings
from feedbench.app.console.widgets.rules import rule_lines
from feedbench.app.console.widgets.text import Text, heading, labelled, with_caveats
from feedbench.app.console.widgets.title_bar import TitleBar
from feedbench.app.output import printable, table
from feedbench.app.reports import live_text, sequence_summary, summary
from feedbench.app.reports.export import export
from feedbench.engine.options import values
from feedbench.engine.records import ours
from feedbench.engine.records.result import EXIT_CODES
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import SequenceRecord, result_of
from feedbench.engine.telemetry.conclusion import Conclusion
from feedbench.workloads.errors import Refusal


class ResultPage(Page):
    AUTO_FOCUS = "VerticalScroll"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f", "findings", "findings", tooltip="List the findings, with their evidence"),
        Binding("p", "replay", "replay", tooltip="Replay the run"),
        Binding("e", "export", "export", tooltip="Write an HTML page or a CSV table"),
        Binding("a", "again", "again", tooltip="Open the planner on this run's plan"),
        Binding("escape", "back", "back", tooltip="Go back"),
    ]
    TERMS: ClassVar[dict[str, str]] = {
        "AU": "Accelerator utilisation by the rules' formula: the share of the time spent computing.",
        "nominal AU": "The same by the planned compute time, not the measured, so that a late wake-up counts.",
        "Overall AU": "The planned compute time over the epochs' whole time, first steps and pauses included.",
        "inconclusive": "The run finished, but does not show what the storage can do. The verdict says why.",
        "Caveat": "A reason not to take the figures at face value.",
        "Page cache": "Reads that memory answered. They say nothing of the storage.",
        "Rules": "The division that this run would fit. Only mlpstorage's own runs can be submitted.",
    }

    def __init__(self, following: Following) -> None:
        super().__init__()
        assert following.result
        self._following, self._result = following, following.result
        # The last run of a sequence stands for all of it.
        self._whole = bool(following.sequence and following.sequence.status and not following.successor())

    def compose(self) -> ComposeResult:
        title, status, sequence = self._following.subject.title, self._result.status, self._following.sequence
        if self._whole and sequence and sequence.status:
            title, status = sequence.title(self._following.run), sequence.status
        yield TitleBar(title, status, _colour(EXIT_CODES[status] if self._whole else self._result.exit_code))
        with VerticalScroll(classes="panel padded") as panel:
            panel.border_title = "Result"
            yield Text(id="result")
        yield footer()

    def on_resize(self) -> None:
        result, sequence, width = self._result, self._following.sequence, self.size.width - 5
        parts = []
        if sequence and sequence.status:
            name = f"The {sequence.kind if sequence.kind != 'loops' else 'loop'}: "
            parts.append(
                Content.styled(printable(name + sequence.message), f"bold {_colour(EXIT_CODES[sequence.status])}")
            )
            parts += [
                *_of_the_sequence(sequence, self._following.run, width),
                heading(
                    printable(
                        ("Its last run" if self._whole else "This run") + f": {result.group}" * bool(result.group)
                    )
                ),
            ]
        verdict = Content.styled(printable(result.message), f"bold {_colour(result.exit_code)}")
        parts.append(with_caveats(verdict, result.caveats))
        parts += [_concluded(result.conclusion, width), labelled(summary.rows(result), width)]
        for title, cells in result.metrics.tables().items():
            parts.append(Content.assemble(heading(f"{title}\n"), printable("\n".join(table(cells)))))
        if result.system:
            counted = live_text.host_counters(result.metrics.hosts or [])
            parts.append(Content.assemble(heading("System\n"), labelled([*result.system.rows(), *counted], width)))
        if result.verdict and result.scored:
            parts.append(Content.assemble(heading("Rule by rule\n"), rule_lines(result.verdict, width)))
        self.query_one("#result", Text).show(Content("\n\n").join(filter(None, parts)))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("again", "back") and self.console.confined:
            return False
        return action != "again" or bool(self._following.run.plan.groups)

    def action_findings(self) -> None:
        self.app.push_screen(Findings(self._following))

    def action_replay(self) -> None:
        self.console.replay(self._following.run)

    def action_again(self) -> None:
        self.console.plan_again(self._following.run)

    def action_back(self) -> None:
        self.console.go_back()

    def action_export(self) -> None:
        hint = "A name that ends in .html gives a page with plots, and .csv a table."
        sequence = self._following.sequence
        name = sequence.id if sequence and self._whole else self._following.run.id
        self.app.push_screen(Prompt("Export", hint, f"{name}.html", self._export))

    def _export(self, name: str) -> None:
        path = values.typed_path(name)
        if (kind := path.suffix.lower()) not in (".html", ".csv"):
            raise Refusal("The name must end in .html or .csv.")

        def write() -> str:
            export(
                (ours.load_group if self._whole else ours.load)(self._following.run),
                *((path, None) if kind == ".html" else (None, path)),
            )
            return f"Wrote {path}"

        self.console.in_background(write)


def _of_the_sequence(sequence: SequenceRecord, run: Run, width: int) -> list[Content]:
    tables = sequence_summary.tables(sequence, whole := result_of(sequence, run.path.parent))
    return [
        Content(printable("\n".join(sequence_summary.requirement_lines(sequence)).strip("\n"))),
        Content.styled(printable("\n".join(summary.caveat_lines(sequence.caveats, sequence.message))), "$warning"),
        _concluded(sequence.conclusion, width),
        labelled(sequence_summary.rows(sequence), width),
        *(Content(printable("\n".join(table(cells)))) for cells in tables.values()),
        Content(printable("\n".join([*sequence.lines, *sequence_summary.notes(sequence, whole)]))),
    ]


def _concluded(conclusion: Conclusion | None, width: int) -> Content:
    if not conclusion:
        return Content()
    rows = [("Evidence", " ".join(conclusion.evidence))] if conclusion.evidence else []
    return Content.assemble(
        heading(printable(conclusion.text) + "\n"), labelled([*rows, ("Next", conclusion.advice)], width)
    )


def _colour(exit_code: int) -> str:
    if exit_code == EXIT_CODES["inconclusive"]:
        return "$warning"
    return "$error" if exit_code else "$success"
