"""Somebody else's job. It is signalled only when a stop is asked for, and needs none of our processes to live."""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import termios
import time
import tty
from collections.abc import Iterator
from pathlib import Path

import msgspec

from feedbench.engine.diagnosis import deaths
from feedbench.engine.jobs import caveats
from feedbench.engine.jobs.metrics import Caveat, Histograms, Metrics
from feedbench.engine.jobs.verdict import Judgement
from feedbench.engine.plan.watched import WatchedJob
from feedbench.engine.records.runs import Run
from feedbench.engine.supervisor.children import Children
from feedbench.engine.supervisor.official_outcome import OfficialOutcome
from feedbench.engine.supervisor.source import Ending, Source
from feedbench.engine.system import linux, log_reader, secrets
from feedbench.engine.system.log_reader import Tail
from feedbench.engine.system.logs import log
from feedbench.engine.telemetry import protocol
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.operations import Operations
from feedbench.engine.telemetry.protocol import Gone, Launch, Reported, Watch
from feedbench.engine.telemetry.samples import Death, HostSample, Tick
from feedbench.engine.telemetry.snapshot import Snapshot
from feedbench.engine.watch import output_copier, tracking
from feedbench.engine.watch.checkpoints import Checkpoints
from feedbench.engine.watch.death_causes import DeathCauses
from feedbench.engine.watch.job_log import JobLog
from feedbench.engine.watch.job_summary import JobSummary
from feedbench.engine.watch.metrics import WatchedCache, WatchMetrics
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal

_GRACE_S = 5
# Python then prints at once and leaves a stack when it crashes, and DLIO prints its steps.
_VARIABLES = {"PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1", "DLIO_LOG_LEVEL": "info"}
# Reads that may have come from a pipe are worth a caveat above this share.
_DOUBTFUL_SHARE = 0.05


class WatchedSource(Source):
    outlives_hosts = True

    def __init__(self, run: Run, watched: WatchedJob, sockets_dir: Path, children: Children) -> None:
        self._run, self._watched, self._children = run, watched, children
        self._track_dir = sockets_dir / "track"
        self._official = OfficialOutcome(Path(watched.official_results)) if watched.official_results else None
        self._launch = None if watched.pid else msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Launch)
        self._job: subprocess.Popen[bytes] | None = None
        self._ours: list[subprocess.Popen[bytes]] = []
        self._probe_pids: list[int] = []
        self._tail, self._log = Tail(run.output_log), JobLog(watched.step_pattern)
        self._status_file = sockets_dir / "status"
        self._causes, self._summary = DeathCauses(self._log), JobSummary()
        self._checkpoints = Checkpoints()
        self._gone: Gone | None = None
        self._gone_at = 0.0
        self._overflow: Path | None = None
        self._interrupted = False
        self._survivors: list[int] = []
        self.last_sample_s += protocol.LAST_SCAN_S if watched.cache_dir else 0

    def _orders(self, pid: int, adopter: int | None, others: list[int]) -> Watch:
        job = self._watched
        return Watch(pid, adopter, others, bool(job.pid), bool(job.placement.hosts), job.cache_dir, job.cache_bytes)

    def launch(self, probe_pids: list[int]) -> Watch:
        self._probe_pids = probe_pids
        if not (launch := self._launch):
            assert self._watched.pid
            return self._orders(self._watched.pid, None, [os.getpid()])
        log.info("Launching the job: %s", shlex.join(self._watched.command))
        command = list(map(os.fsdecode, launch.command))
        environment = {os.fsdecode(name): os.fsdecode(value) for name, value in launch.environment.items()}
        if self._watched.adds_environment:
            self._track_dir.mkdir()
            environment = _VARIABLES | environment
            environment[tracking.FOLDER_VARIABLE] = str(self._track_dir)
            environment |= (
                {tracking.MARK_VARIABLE: self._track_dir.parent.name} if self._watched.placement.hosts else {}
            )
        hidden = msgspec.json.encode([v for v in secrets.known_values(environment, command) if v.isprintable()])
        self._overflow = _make_overflow(self._run)
        our_end, job_end = _terminal(*launch.terminal) if launch.terminal else os.pipe()
        files = map(str, (self._run.output_log, self._overflow, self._status_file))
        copier = self._children.start(
            linux.python_module("watch.output_copier", *files),
            stdin=our_end,
            env=os.environ | {secrets.HIDDEN_VARIABLE: hidden.decode()},
        )
        os.close(our_end)
        self._ours.append(copier)
        with open(job_end, "wb") as pipe:
            try:
                self._job = self._children.start(
                    command,
                    stdin=subprocess.DEVNULL if launch.stdin_fd is None else launch.stdin_fd,
                    stdout=pipe,
                    stderr=pipe,
                    pass_fds=[fd for fd in launch.inherited_fds if fd != launch.stdin_fd],
                    env=environment,
                    cwd=launch.cwd,
                )
            except OSError as error:
                raise Refusal(f"Cannot run {self._watched.command[0]}: {error.strerror}.") from None
        for fd in launch.inherited_fds:
            os.close(fd)
        self._children.held = self._causes.job_pid = self._job.pid
        return self._orders(self._job.pid, os.getpid(), [copier.pid, *probe_pids])

    def hear(self, host: str, message: Reported | Death | Gone, elapsed_s: float) -> None:
        self._read_output()
        if isinstance(message, Gone):
            self._gone, self._gone_at = message, time.monotonic()
            self._children.held = None
            self._children.reap()
        elif isinstance(message, Death) and not self._interrupted:
            self._causes.hear(message)

    def tick(self, hosts: list[HostSample], elapsed_s: float, last: bool) -> Tick:
        self._read_output()
        self._log.add_status(status := log_reader.status_lines(self._status_file))
        for rank in (rank for host in hosts for rank in host.ranks):
            rank.step = self._log.steps.rank_steps.get(rank.rank) if rank.step is None else rank.step
        self._causes.settle(at_once=last)
        tick = Tick(elapsed_s, "ending" if last else "running", hosts, self._log.progress())
        tick.repeating, tick.news, tick.status_lines = self._log.repeating or bool(status), self._log.news, status
        self._checkpoints.add(hosts, elapsed_s)
        tick.chatter, tick.checkpoints = self._log.chatter, self._checkpoints.laps()
        self._summary.add(tick)
        return tick

    def deaths(self) -> list[Death]:
        return self._causes.found

    def ending(self) -> Ending | None:
        if not self._gone or (self._job and self._job.returncode is None):
            return None
        code = self._job.returncode if self._job else self._gone.code
        for copier in self._ours:
            self._children.wait(copier, 1)
        self._read_output()
        self._causes.settle(at_once=True)
        if code == 0 and self._official:
            return self._official_ending(self._official)
        if not self._causes.found and code != 0:
            self._causes.look_in_the_output(code, self._gone_at)
        if code is None:
            return Ending("completed", "The job has ended. This kernel does not tell its exit code to others.")
        message = f"The job {linux.how_it_ended(code)}."
        if code and self._causes.found:
            message += "".join(f" {deaths.describe(death)}" for death in self._causes.found[-3:])
        if left := self._children.descendants(self._spared()):
            message += f" It left these running: pids {', '.join(str(process.pid) for process in left[:10])}."
        return Ending("failed" if code else "completed", message, job_exit_code=code if code >= 0 else 128 - code)

    def _official_ending(self, outcome: OfficialOutcome) -> Ending:
        whole, broken = outcome.new_runs()
        if self._watched.leaves_summary and whole and not broken:
            return Ending("completed", f"mlpstorage has finished. Read its result with `feedbench report {whole[-1]}`.")
        if not self._causes.found:
            self._causes.look_in_the_output(None, self._gone_at)
        causes = "".join(f" {deaths.describe(death)}" for death in self._causes.found[-3:])
        if not causes and not self._watched.leaves_summary:
            return Ending("completed", "mlpstorage has finished.")
        lacking = f"left no summary.json in {broken[0] if broken else self._watched.official_results}"
        why = lacking if self._watched.leaves_summary else "had an error"
        return Ending("failed", f"mlpstorage exited with 0, but its run {why}.{causes} See {self._run.output_log}.")

    def interrupt(self, ending: Ending) -> Ending:
        self._interrupted, self._children.held = True, None
        if self._watched.pid:
            return ending._replace(
                message=f"{ending.message} Pid {self._watched.pid} was not ours to stop, and goes on."
            )
        self._survivors = self._children.end_all(_GRACE_S, self._spared())
        return ending

    def wind_down(self, in_order: bool) -> list[int]:
        self._children.held = None
        for copier in self._ours:
            self._children.wait(copier, 1 if self._interrupted else 0)
        return self._survivors

    def figures(self, ending: Ending, last: Snapshot | None, latency: Histograms, operations: Operations) -> Metrics:
        totals, caches = (last.totals, [host.cache for host in last.hosts if host.cache]) if last else (None, [])
        cache = max(caches, key=lambda scan: scan.used_bytes, default=None)
        summary, saved = self._summary, self._checkpoints.found
        return WatchMetrics(
            au_percent=self._log.au_percent,
            samples_per_s=self._log.samples_per_s,
            steps=totals.step if totals else None,
            read_bytes=totals.read_bytes if totals else None,
            written_bytes=totals.written_bytes if totals else None,
            storage_read_bytes=totals.storage_read_bytes if totals and not summary.storage_unknown else None,
            peak_rss_bytes=summary.peak_rss_bytes,
            peak_pss_bytes=summary.peak_pss_bytes,
            steps_per_s=summary.steps_per_s,
            time_percent=summary.time_percent(),
            stack_samples=summary.stack_samples,
            network_read_bytes=totals.network_read_bytes if totals else None,
            server=totals.server if totals else None,
            checkpoints=saved,
            checkpoint_time_percent=100 * sum(each.duration_s for each in saved) / last.elapsed_s
            if last and saved
            else None,
            more_checkpoints_fit=self._checkpoints.more_that_fit(),
            shape=summary.shape(),
            cache=WatchedCache(**msgspec.structs.asdict(cache), limit_bytes=self._watched.cache_bytes)
            if cache
            else None,
        )

    def judge(self, ending: Ending, figures: Metrics, stalls: list[Finding]) -> Judgement:
        found = [] if ending.status == "completed" else [caveats.partial(ending.status)]
        if size := log_reader.LogFile(self._overflow).size() if self._overflow else 0:
            text = f"The results disk would not take all of the job's output. The next {units.size(size)} of it"
            beyond = ", and anything after that is lost" * (size >= output_copier.MOST_OVERFLOW_BYTES)
            found.append(Caveat("output-lost", f"{text} is in {self._overflow}{beyond}. Copy that file to keep it."))
        unseen = " ".join(self._unseen(figures.figure("read_bytes") or 0))
        return Judgement(ending.status, ending.message, [*found, Caveat("limited-view", unseen)] if unseen else found)

    def _unseen(self, read_bytes: float) -> Iterator[str]:
        summary = self._summary
        yield from self._watched.unseen
        if summary.blind and not self._watched.unseen:
            yield "Part of the job ran as another user, so its ranks, reads and stacks could not be seen."
        if summary.storage_unknown:
            yield "The job's file system does not tell which reads came from storage and which from memory."
        if summary.doubtful_bytes > max(units.MIB, _DOUBTFUL_SHARE * read_bytes):
            yield (
                f"At least {units.size(summary.doubtful_bytes)} more was read by processes, or through mappings, that "
                "ended too soon to show where it came from. It is not counted."
            )

    def _spared(self) -> set[int]:
        return {*self._probe_pids, *(child.pid for child in self._ours)}

    def _read_output(self) -> None:
        for line in self._tail.latest_lines():
            self._log.add(line, time.monotonic())


def _terminal(columns: int, rows: int) -> tuple[int, int]:
    """Open a terminal that passes bytes on unchanged. It is only the job's output, so the job cannot prompt on it."""
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    termios.tcsetwinsize(theirs, (rows, columns))
    return ours, theirs


def _make_overflow(run: Run) -> Path:
    """Make a spare log on another disk than the results', while the run folder can still take a link to it."""
    ours, temp_dir = run.path.stat().st_dev, tempfile.gettempdir()
    usable = (place for place in (temp_dir, "/dev/shm") if os.access(place, os.W_OK) and os.stat(place).st_dev != ours)
    fd, name = tempfile.mkstemp(".log", "feedbench-output-", next(usable, temp_dir))
    os.close(fd)
    # A results folder on SMB or FAT may have no links. The result still says where the file is.
    with contextlib.suppress(OSError):
        log_reader.overflow_link(run.output_log).symlink_to(name)
    return Path(name)
