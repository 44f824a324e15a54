"""The top of the live screen: progress, and three panels that suit the job."""

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content

from feedbench.app.console.following import Following
from feedbench.app.console.history import GraphName
from feedbench.app.console.widgets.graph import Graph
from feedbench.app.console.widgets.text import Text, bar, labelled
from feedbench.app.reports import live_text
from feedbench.engine import jobs
from feedbench.engine.telemetry.snapshot import Snapshot, rate_of
from feedbench.workloads import units

_VERBS = {"saving": "Write", "loading": "Read"}


class Overview(Vertical):
    def __init__(self, following: Following) -> None:
        super().__init__()
        self._following, self._subject = following, following.subject
        self.whole_run = False
        self._progress, self._sequence = Text(id="progress"), Text(id="sequence")
        self._rate, self._rss = Graph(units.rate, "rate"), Graph(units.size, "rss")
        self._au = Graph(lambda value: f"{value:g}%", "au", ceiling=100)
        self._facts = Text(id="facts", classes="panel")

    def compose(self) -> ComposeResult:
        self._au.display = self._subject.has_au
        self._facts.display = not self._au.display
        yield self._sequence
        yield self._progress
        yield Horizontal(self._rate, self._au, self._facts, self._rss, id="panels")

    def show(self) -> None:
        self._show_sequence()
        if not (seen := self._following.snapshot):
            self._progress.show("Starting...")
            return
        totals, subject = seen.totals, self._subject
        self._progress.show(self._progress_line(seen))
        verb = _VERBS.get(seen.phase, subject.verb)
        demand = subject.demanded_bytes_per_s
        self._draw(self._rate, "rate", f"{verb} {units.rate(rate_of(totals))}", ("demand", demand) if demand else None)
        self._draw(self._rss, "rss", f"{totals.memory_name} {units.size(totals.memory_bytes)}")
        au, threshold = totals.au_percent, subject.au_threshold_percent
        self._au.display = bool(subject.has_au and subject.step_s) or au is not None
        self._facts.display = not self._au.display
        if self._au.display:
            short = au is not None and au < (threshold or 0)
            title = f"AU {units.percent(au)}{', below target' * short}"
            self._draw(
                self._au, "au", title, ("target", threshold) if threshold else None, "$error" if short else "$success"
            )
        else:
            self._facts.border_title, rows = self._job_facts(seen)
            self._facts.show(labelled(rows, 200))

    def _draw(
        self, graph: Graph, name: GraphName, title: str, mark: tuple[str, float] | None = None, colour: str = "$primary"
    ) -> None:
        assert self._following.snapshot
        now = self._following.snapshot.elapsed_s
        # All three cover the same time, so that they can be read together.
        start = 0 if self.whole_run else max(0, int(now) - self._rate.size.width + 1)
        graph.show(title, self._following.timeline.between(name, start, now), mark, colour)
        if graph is self._rate:
            graph.border_subtitle = f"last {units.clock(int(now) + 1 - start)}" if start else "whole run"

    def _progress_line(self, seen: Snapshot) -> Content:
        totals = seen.totals
        where = "  ".join(live_text.position(self._subject, totals))
        if totals.done_percent is None:
            return Content(where) or Content.styled(
                "No steps were found in the job's output. --step-pattern can find them.", "$text-muted"
            )
        left = f"{units.percent(totals.done_percent, 0):>4}"
        left += "" if totals.eta_s is None else f"  ETA {units.clock(totals.eta_s)}"
        width = self._progress.size.width - len(where + left) - 3
        return Content.assemble((where, "bold"), "  ", bar(totals.done_percent / 100, width), " ", left)

    def _show_sequence(self) -> None:
        sequence, laps = self._following.sequence, self._following.laps
        self._sequence.display = bool(sequence and laps)
        if sequence and laps:
            names = [member.run_id for member in sequence.members]
            at = names.index(self._following.run.id) if self._following.run.id in names else len(names) - 1
            earlier = "; ".join(f"{caption}: {outcome}" for caption, outcome in laps[:at][::-1])
            now = f"{sequence.kind.capitalize()}: {laps[at][0]}"
            self._sequence.show(
                Content.assemble((now, "bold $accent"), (f"  after {earlier}" * bool(at), "$text-muted"))
            )

    def _job_facts(self, seen: Snapshot) -> tuple[str, list[tuple[str, str]]]:
        subject, totals = self._subject, seen.totals
        if subject.counts_requests:
            return jobs.load_named(subject.job).live_panel(subject, seen)
        received = {"received": totals.network_read_bytes} if totals.network_read_bytes else {}
        counts = {
            "read": totals.read_bytes,
            **received,
            "uncached": totals.storage_read_bytes,
            "written": totals.written_bytes,
        }
        moved = [(label, units.size(count)) for label, count in counts.items()]
        cores = sum(row.cpu_percent or 0 for row in seen.ranks) / 100
        workers = sum(row.workers for row in seen.ranks)
        return "Job", [("CPU", f"{cores:.1f} cores"), *moved, ("workers", f"{workers:,}")]
