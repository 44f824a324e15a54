"""The supervisor's one loop, and the one way out of it, which always leaves a result and no process."""

import os
import shutil
import signal
import sys
import time
from itertools import islice
from pathlib import Path
from types import FrameType

import zmq
from msgspec.structs import replace

from feedbench import __version__
from feedbench.engine.diagnosis import lost_hosts
from feedbench.engine.diagnosis.finding_tracker import FindingTracker
from feedbench.engine.records import runs
from feedbench.engine.records.progress import ProgressTracker
from feedbench.engine.records.result import FINISHED, Result, facts_after
from feedbench.engine.records.runs import Run
from feedbench.engine.supervisor.children import Children
from feedbench.engine.supervisor.clients import Clients
from feedbench.engine.supervisor.own_source import OwnSource
from feedbench.engine.supervisor.probes import Probes
from feedbench.engine.supervisor.recorder import Recorder
from feedbench.engine.supervisor.source import Ending, Source
from feedbench.engine.system import limits, log_reader, procfs
from feedbench.engine.system.logs import log
from feedbench.engine.system.time_scale import TICK_S
from feedbench.engine.telemetry import protocol
from feedbench.engine.telemetry.operations import Operations
from feedbench.engine.telemetry.protocol import End, Gone, Reported, Sample, Sampled, Start, TakeStacks, Unable
from feedbench.engine.telemetry.samples import Death, Stack, Tick
from feedbench.engine.telemetry.system import System
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.rules.verdict import judge

_PROBE_START_S = 60
# A tick does not wait longer than this for a host.
_ANSWER_S = 0.8 * TICK_S


class Supervisor:
    def __init__(self, run: Run, sockets_dir: Path, asked_s: float) -> None:
        self._run, self._sockets_dir, self._asked_s = run, sockets_dir, asked_s
        self._children = Children()
        self._findings = FindingTracker(run.plan)
        self._source = self._new_source()
        self._output = log_reader.LogFile(run.output_log)
        self._tracker = ProgressTracker(run.plan)
        self._recorder = Recorder(run.journal_file)
        self._clients = Clients(sockets_dir, self._recorder.detail)
        self._probes = Probes(run, sockets_dir, self._children, self._source.outlives_hosts)
        # What the ranks have asked of the storage since the last tick.
        self._recent = Operations()
        self._stop_asked = False
        self._trouble: str | None = None
        self._awake_s = procfs.uptime_s()
        # Set after a pause of this process that the other hosts cannot have waited out.
        self._paused: str | None = None
        self._wakeup, wakeup_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._poller = zmq.Poller()
        for source in (self._clients.socket, self._wakeup):
            self._poller.register(source, zmq.POLLIN)
        signal.set_wakeup_fd(wakeup_end, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, self._on_signal)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def _new_source(self) -> Source:
        run = self._run
        if not run.plan.watched:
            return OwnSource(run, run.plan.groups[0], self._sockets_dir, self._children, self._findings.guard)
        # Loading this would delay the first step of every run of our own.
        from feedbench.engine.supervisor.watched_source import WatchedSource

        return WatchedSource(run, run.plan.watched, self._sockets_dir, self._children)

    def run(self) -> None:
        system = os.uname()
        versions = f"feedbench {__version__}, Python {sys.version.split()[0]}, Linux {system.release} {system.machine}"
        log.info(
            "Supervising %s (%s) on %s, with %s.", self._run.id, self._run.subject.title, system.nodename, versions
        )
        try:
            ending = self._supervise()
        except Refusal as refusal:
            ending = Ending("failed", str(refusal))
        except Exception as error:
            log.exception("The supervisor failed.")
            ending = Ending("failed", f"The supervisor failed: {error}. See {self._run.supervisor_log}.")
        log.info("The run has ended as %s: %s", ending.status, ending.message)
        self._probes.dismiss()
        survivors = self._source.wind_down(self._probes.all_done)
        shutil.rmtree(self._sockets_dir, ignore_errors=True)
        plan = self._run.plan
        latencies, operations = self._recorder.latencies.values(), self._tracker.operations
        figures = self._source.figures(ending, self._clients.snapshot, latencies, operations)
        judged = self._source.judge(ending, figures, self._findings.stalls)
        if judged.observations is not None:
            self._recorder.findings(self._findings.settle(judged.observations))
        if judged.status != ending.status:
            log.info("Its verdict is %s: %s", judged.status, judged.message)
        facts = facts_after(plan.subject, figures, ending.status in FINISHED)
        verdict = judge(facts) if facts else None
        hosts, now = [probe.facts for probe in self._probes.by_host.values() if probe.facts], time.time()
        result = Result(
            status=judged.status,
            message=judged.message + self._remarks(ending),
            run_id=self._run.id,
            run_dir=str(self._run.path),
            job=plan.subject.job,
            division=verdict.division if verdict else None,
            verdict=verdict,
            skipped_checks=[name for group in plan.groups for name in group.skipped_checks],
            ended_unix_s=now,
            unix_s=now,
            label=plan.label,
            system=System(hosts, next((group.target.facts() for group in plan.groups), None)),
            conclusion=judged.conclusion,
            limit_evidence=judged.evidence,
            elapsed_s=self._elapsed_s(),
            metrics=figures,
            caveats=judged.caveats,
            findings=list(self._findings.findings.values()),
            job_exit_code=ending.job_exit_code,
            surviving_pids=survivors,
            group=plan.subject.group_name,
            work_times=work.work_times(self._findings.window.progressed_s) if (work := self._source.work) else None,
        )
        self._store(result)

    def _remarks(self, ending: Ending) -> str:
        """Return what only the supervisor knows about how a run went. Each sentence begins with a space."""
        said = f" {self._paused}" if self._paused and self._paused != ending.message else ""
        if ending.status == "failed":
            printed = [
                line
                for file in (self._run.output_log, self._run.supervisor_log)
                for line in log_reader.last_lines(file)[-20:]
            ]
            said += limits.explain(" ".join([ending.message, *printed]))
        if broken := self._findings.guard.broken:
            said += f" The diagnosis rule {broken[0]} failed, so findings may be missing."
            said += f" Please report the traceback in {self._run.supervisor_log}."
        return said

    def _store(self, result: Result) -> None:
        try:
            runs.write_json(self._run.result_file, result)
        except OSError as error:
            log.exception("The result could not be stored in the run folder.")
            file = runs.rescue_file(self._sockets_dir)
            why = "it has been removed" if isinstance(error, FileNotFoundError) else str(error.strerror).lower()
            self._sockets_dir.mkdir(0o700)
            said = f" The run folder could not be written ({why}), so this result is in {file}."
            runs.write_json(file, replace(result, message=result.message + said))

    def _supervise(self) -> Ending:
        if ending := self._start_probes():
            return ending
        self._probes.tell(self._source.launch(self._probes.pids))
        due = time.monotonic() + TICK_S
        while not (ending := self._ending()):
            if (left := due - time.monotonic()) > 0:
                self._serve(min(left, 0.25))
            else:
                self._tick(Sample(self._findings.rules.wants_samples), _ANSWER_S)
                due = max(due + TICK_S, time.monotonic() + TICK_S / 5)
        end = End(stopped=ending.status in ("stopped", "stalled"), grace_s=self._source.grace_s)
        self._tick(end, self._source.last_sample_s + end.grace_s)
        # The launcher, or a rank that it then killed, is often the first to notice a host's loss.
        lost = lost_hosts.examine(self._findings.window) if ending.status == "failed" else None
        return Ending("failed", lost.summary) if lost and not self._source.outlives_hosts else ending

    def _start_probes(self) -> Ending | None:
        self._probes.start()
        for socket in self._probes.sockets:
            self._poller.register(socket, zmq.POLLIN)
        deadline = time.monotonic() + _PROBE_START_S
        while waiting := {name: probe for name, probe in self._probes.by_host.items() if not probe.ready}:
            if self._stop_asked:
                return Ending("stopped", "Stopped on request.")
            if gone := next((f"{name}: {probe.gone}" for name, probe in waiting.items() if probe.gone), None):
                return Ending("failed", f"Cannot start on {gone}.")
            if time.monotonic() > deadline:
                address = self._run.subject.placement.launching.address or "this host"
                advice = f"Check that it can reach {address} on any TCP port."
                return Ending("failed", f"The probe on {next(iter(waiting))} has not called back. {advice}")
            self._serve(0.25)
        return None

    def _ending(self) -> Ending | None:
        if self._stop_asked:
            log.info("A stop was requested.")
            return self._source.interrupt(Ending("stopped", "Stopped on request."))
        self._notice_pause()
        if self._paused and not self._source.outlives_hosts:
            return Ending("failed", self._paused)
        if self._trouble:
            return Ending("failed", self._trouble)
        # A watched job may well outlive the loss of a host, but not we that of the probe that sees it end.
        needed = islice(self._probes.by_host.items(), 1 if self._source.outlives_hosts else None)
        for name, probe in needed:
            if probe.gone or probe.silent_s > protocol.GIVE_UP_S:
                return Ending("failed", f"{name} is lost: {probe.gone or 'its probe has gone silent'}.")
        window = self._findings.window
        if window.ticks and 0 < window.timeout_s <= window.idle_s:
            cause = "".join(f" {found.summary}" for found in self._findings.stalls if found.state != "cleared")
            return self._source.interrupt(
                Ending("stalled", f"Stopped after {window.idle_s:.0f} s with no progress.{cause}")
            )
        return self._source.ending()

    def _notice_pause(self) -> None:
        before, self._awake_s = self._awake_s, procfs.uptime_s()
        pause_s = self._awake_s - before
        if pause_s > protocol.GIVE_UP_S - 2 * TICK_S and self._probes.excuse_other_hosts():
            self._paused = (
                f"The supervisor on {os.uname().nodename} was paused for {units.duration(pause_s)}, by a signal, a "
                f"suspend or a hung results disk. Other hosts give up after {protocol.GIVE_UP_S:g} s, through no fault "
                "of theirs."
            )

    def _tick(self, request: Sample | End, patience_s: float) -> None:
        last, deadline = isinstance(request, End), time.monotonic() + patience_s
        self._probes.tell(request)
        while not self._probes.all_answered(last) and (left := deadline - time.monotonic()) > 0:
            self._serve(left)
        self._on_tick(self._source.tick(self._probes.gather(), self._elapsed_s(), last))

    def _serve(self, seconds: float) -> None:
        ready = dict(self._poller.poll(int(min(seconds, TICK_S) * 1000) + 1))
        self._notice_pause()
        if self._clients.socket in ready and (request := self._clients.receive()):
            self._probes.tell(request)
            if isinstance(request, Start) and self._source.work:
                self._source.work.signalled(self._elapsed_s())
        for host, message in self._probes.receive():
            match message:
                case Stack():
                    self._record(message)
                case Sampled():
                    self._recorder.latencies |= message.latencies
                    if message.operations:
                        self._recent.add(message.operations)
                case Unable():
                    self._trouble = f"On {host}: {message.message}"
                case Reported() | Death() | Gone():
                    self._source.hear(host, message, self._elapsed_s())
        if self._wakeup in ready:
            os.read(self._wakeup, 4096)
            self._children.reap()
            self._probes.notice_exits()

    def _on_tick(self, tick: Tick) -> None:
        # Where a host is lost or has given up, deaths on the others are its consequences.
        lost = any(host.gone or (host.silent_s and tick.phase == "ending") for host in tick.hosts)
        lost = lost or bool(self._paused and not self._source.outlives_hosts)
        for death in [] if lost else self._source.deaths()[len(self._findings.window.deaths) :]:
            self._record(death)
        self._recorder.findings(self._findings.add(tick))
        if due := self._findings.stacks_due():
            self._probes.tell(TakeStacks(due))
        recent, self._recent = self._recent if self._run.subject.counts_requests else None, Operations()
        seen, output_bytes = self._tracker.add(tick, self._findings.findings.values(), recent), self._output.size()
        self._recorder.tick(tick, seen, output_bytes, self._findings.window.just_halted)
        self._clients.publish(seen, output_bytes)

    def _record(self, entry: Death | Stack) -> None:
        self._recorder.note(self._elapsed_s(), entry)
        self._findings.add(entry)

    def _elapsed_s(self) -> float:
        return procfs.uptime_s() - self._asked_s

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._stop_asked |= number in (signal.SIGTERM, signal.SIGINT)
