"""One of our own jobs, as the supervisor follows it: launching the ranks, and judging how they ended."""

import shlex
import subprocess
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.diagnosis import deaths
from feedbench.engine.diagnosis.rule_guard import RuleGuard
from feedbench.engine.diagnosis.timeline import Timeline
from feedbench.engine.jobs import dlio_summary, verdict
from feedbench.engine.jobs.collector import Collector, LastSeen
from feedbench.engine.jobs.metrics import Histograms, HostDrops, Metrics
from feedbench.engine.jobs.verdict import Judgement, RunFacts
from feedbench.engine.launch import launcher
from feedbench.engine.plan.group import Group
from feedbench.engine.records import runs
from feedbench.engine.records.runs import Run
from feedbench.engine.supervisor.children import Children
from feedbench.engine.supervisor.source import Ending, Source
from feedbench.engine.supervisor.work_log import WorkLog
from feedbench.engine.system import log_reader, secrets
from feedbench.engine.system.linux import how_it_ended, python_module, raise_limits
from feedbench.engine.system.logs import log
from feedbench.engine.telemetry import protocol, rates
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.operations import Operations
from feedbench.engine.telemetry.protocol import Gone, LauncherParams, Reported
from feedbench.engine.telemetry.rank_messages import Assignment, CacheDrop, Finished, Measured
from feedbench.engine.telemetry.samples import BEFORE_WORK, Death, HostSample, Tick
from feedbench.engine.telemetry.snapshot import Snapshot
from feedbench.engine.telemetry.work_times import Burst

# The last reports, or the death that explains it, may still be on their way when the launcher exits.
_LAST_WORDS_S = 2
_TIDY_UP_S = 12


class OwnSource(Source):
    def __init__(self, run: Run, group: Group, sockets_dir: Path, children: Children, guard: RuleGuard) -> None:
        self._run, self._group, self._children, self._guard = run, group, children, guard
        self._params = protocol.decode(sys.stdin.buffer.read(), LauncherParams).words
        self._collector: Collector[Group] = jobs.module(group.job, "collector").COLLECTOR(group)
        self._drops: dict[str, list[CacheDrop]] = {}
        self._started_unix_s = time.time()
        self._finished: dict[int, Finished] = {}
        self._first_working: Tick | None = None
        self._last_working: Tick | None = None
        self._last: Tick | None = None
        self._timeline = Timeline(group)
        self._death: Death | None = None
        self._launcher_gone_at: float | None = None
        self._sockets_dir, self.work = sockets_dir, WorkLog(run, group) if group.mixing else None
        self.last_sample_s += protocol.LAST_SCAN_S if group.cache_dir else 0
        uploads = group.target.backend.uploads and group.lacking_bytes is not None
        self.grace_s = _TIDY_UP_S if uploads or group.removes_its_files else 0
        self._launcher: subprocess.Popen[bytes] | None = None

    def launch(self, probe_pids: list[int]) -> Assignment:
        raise_limits()
        group, how = self._group, replace(self._group.placement.launching, params=self._params)
        program = python_module("rank", str(self._sockets_dir), launcher.RANK_VARIABLES[how.kind], str(self.grace_s))
        command = launcher.ranks(how, group.placement.hosts, group.ranks, program, self._sockets_dir)
        log.info("Launching the ranks: %s", shlex.join(secrets.redact_own_command(command.words)))
        with self._run.output_log.open("ab") as output:
            self._launcher = self._children.start(command.words, stdout=output, stderr=output, env=command.environment)
        if group.placement.hosts:
            pids = map(str, (self._launcher.pid, *probe_pids))
            self._children.start(python_module("launch.reaper", str(self.grace_s + 3), *pids), stdin=subprocess.PIPE)
        # Without the options, which can list every host again. A rank is sent all this in one message.
        encoded = protocol.encode(replace(group, options={}))
        return Assignment(group.job, encoded, group.target.variables())

    def hear(self, host: str, message: Reported | Death | Gone, elapsed_s: float) -> None:
        match message:
            case Death():
                self._death = self._death or message
            case Reported(rank, Measured(data)):
                self._collector.hear(rank, data, elapsed_s - ((self.work and self.work.start_s) or 0))
            case Reported(rank, Burst() as burst) if self.work:
                self.work.add(rank, burst)
            case Reported(_, CacheDrop() as drop):
                self._drops.setdefault(host, []).append(drop)
            case Reported(rank, Finished() as finished):
                self._finished[rank] = finished
                if self.work:
                    self.work.rank_finished(elapsed_s)

    def tick(self, hosts: list[HostSample], elapsed_s: float, last: bool) -> Tick:
        idle = (*BEFORE_WORK, "stopped", "dead", "unknown")
        started = any(rank.state not in idle or rank.step for host in hosts for rank in host.ranks)
        started = started and not (self.work and self.work.start_s is None)
        waiting = sum(rank.state == "waiting" for host in hosts for rank in host.ranks) == self._group.ranks
        phase = self._collector.phase() if started else "waiting" if waiting else "starting"
        over = last or len(self._finished) == self._group.ranks
        before = self._last or Tick(0, "starting", [])
        self._last = Tick(elapsed_s, "ending" if over else phase, hosts, checkpoints=self._collector.laps())
        self._guard(self._timeline.add, before, self._last, time.time())
        self._first_working = self._first_working or (self._last if started else None)
        if started and not over:
            self._last_working = self._last
        return self._last

    def deaths(self) -> list[Death]:
        return [self._death] if self._death else []

    def ending(self) -> Ending | None:
        """Say how the run has ended, if it has. Success takes every rank's finish record and a clean exit."""
        if self._death:
            return Ending("failed", deaths.describe(self._death))
        if self.work and self.work.is_abandoned:
            return Ending("failed", "The process that runs the mix went away before it had started this group.")
        code = self._launcher.returncode if self._launcher else None
        if code is None:
            return None
        if not code and len(self._finished) == self._group.ranks:
            return self._completed()
        self._launcher_gone_at = self._launcher_gone_at or time.monotonic()
        if time.monotonic() - self._launcher_gone_at < _LAST_WORDS_S:
            return None
        printed = "\n".join(log_reader.last_lines(self._run.output_log))
        said = launcher.explain(secrets.redact(printed, secrets.known_values({}, self._params)))
        finished = f"{len(self._finished)} of {self._group.ranks} ranks finished"
        return Ending("failed", f"The MPI launcher {how_it_ended(code)}, with {finished}: {said}.")

    def wind_down(self, in_order: bool) -> list[int]:
        # Keepers end their ranks once the probe has gone, and the launcher then exits.
        if self._launcher:
            self._children.wait(
                self._launcher, 1 + bool(self._group.placement.hosts) + (0 if in_order else self.grace_s)
            )
        return self._children.end_all()

    def figures(self, ending: Ending, last: Snapshot | None, latency: Histograms, operations: Operations) -> Metrics:
        seen = LastSeen(
            self._first_working, self._last, last.totals if last else None, last.hosts if last else [], latency
        )
        figures = ending.metrics or self._collector.partial(seen)
        self._collector.add_last_sample(figures, seen)
        figures.retries = seen.total("retries")
        figures.add_operations(operations)
        figures.cpu_s = sum(rank.cpu_s or 0 for rank in self._finished.values()) if ending.metrics else None
        if self._first_working and self._last_working and self._last_working is not self._first_working:
            figures.hosts = [change.host_row() for change in rates.changes(self._first_working, self._last_working)]
        if self._drops:
            figures.cache_drops = [
                HostDrops(host, sum(not drop.error for drop in drops), _last_error(drops))
                for host, drops in sorted(self._drops.items())
            ]
        return figures

    def judge(self, ending: Ending, figures: Metrics, stalls: list[Finding]) -> Judgement:
        finished = self._in_order() if ending.metrics else []
        claimed = Judgement(ending.status, ending.message, list(ending.caveats))
        facts = RunFacts(figures, finished, self._last, self._timeline, stalls)
        return verdict.judge(self._collector, claimed, facts, self._guard)

    def _in_order(self) -> list[Finished]:
        return [self._finished[rank] for rank in range(self._group.ranks)]

    def _completed(self) -> Ending:
        outcome = self._collector.completed(self._in_order())
        if part := self._collector.dlio_summary(outcome.metrics):
            summary = dlio_summary.summary(self._group, part, self._started_unix_s, time.time())
            try:
                runs.write_json(self._run.path / "summary.json", summary)
            except OSError as error:
                outcome.metrics.summary_error = error.strerror
        return Ending(**outcome._asdict())


def _last_error(drops: list[CacheDrop]) -> str | None:
    return next((drop.error for drop in reversed(drops) if drop.error), None)
