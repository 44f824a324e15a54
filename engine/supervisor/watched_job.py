"""Somebody else's job. It is signalled only when a stop is asked for, and needs none of our processes to live."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from feedbench.engine.diagnosis import deaths
from feedbench.engine.jobs import caveats
from feedbench.engine.jobs.metrics import Caveat, Histograms, Metrics
from feedbench.engine.records.runs import Run
from feedbench.engine.supervisor.children import Children
from feedbench.engine.supervisor.job import Ending, SupervisedJob
from feedbench.engine.system import linux, log_reader, secrets
from feedbench.engine.system.log_reader import Tail
from feedbench.engine.system.logs import log
from feedbench.engine.telemetry import protocol
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.protocol import Gone, Launch, Reported, Watch
from feedbench.engine.telemetry.samples import Death, HostSample, Tick
from feedbench.engine.telemetry.snapshot import Snapshot
from feedbench.engine.watch import output_copier, tracking
from feedbench.engine.watch.job_log import JobLog
from feedbench.engine.watch.metrics import WatchedCache, WatchMetrics
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import WatchPlan

# Time for a death's stack to come through the launcher, and for a slower report of its cause to arrive.
_SETTLE_S = 1.0
_GRACE_S = 5
_CONSEQUENCE_S = 30


class WatchedJob(SupervisedJob):
    def __init__(self, run: Run, plan: WatchPlan, sockets_dir: Path, children: Children) -> None:
        self._run, self._plan, self._children = run, plan, children
        self._track_dir = sockets_dir / "track"
        self._launch = None if plan.pid else msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Launch)
        self._job: subprocess.Popen[bytes] | None = None
        self._ours: list[subprocess.Popen[bytes]] = []
        self._probe_pids: list[int] = []
        self._tail, self._log = Tail(run.output_log), JobLog()
        self._deaths: list[tuple[float, Death]] = []
        self._first: Death | None = None
        self._gone: Gone | None = None
        self._gone_at = self._first_at = 0.0
        self._overflow: Path | None = None
        self._interrupted = False
        self._survivors: list[int] = []
        self._peak_rss_bytes: int | None = None
        self.last_sample_s += protocol.LAST_SCAN_S if plan.cache_dir else 0

    def launch(self, probe_pids: list[int]) -> Watch:
        self._probe_pids = probe_pids
        if not (launch := self._launch):
            assert self._plan.pid
            return Watch(self._plan, self._plan.pid, None, [os.getpid()])
        log.info("Launching the job: %s", shlex.join(self._plan.command))
        command = list(map(os.fsdecode, launch.command))
        environment = {os.fsdecode(name): os.fsdecode(value) for name, value in launch.environment.items()}
        if self._plan.adds_environment:
            self._track_dir.mkdir()
            environment.setdefault("PYTHONFAULTHANDLER", "1")
            environment[tracking.FOLDER_VARIABLE] = str(self._track_dir)
            environment |= {tracking.MARK_VARIABLE: self._track_dir.parent.name} if self._plan.hosts else {}
        hidden = msgspec.json.encode([v for v in secrets.known_values(environment, command) if v.isprintable()])
        self._overflow = _make_overflow(self._run)
        copier = self._children.start(
            linux.python_module("watch.output_copier", str(self._run.output_log), str(self._overflow)),
            stdin=subprocess.PIPE,
            env=os.environ | {secrets.HIDDEN_VARIABLE: hidden.decode()},
        )
        self._ours.append(copier)
        assert copier.stdin
        with copier.stdin as pipe:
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
                raise Refusal(f"Cannot run {self._plan.command[0]}: {error.strerror}.") from None
        for fd in launch.inherited_fds:
            os.close(fd)
        return Watch(self._plan, self._job.pid, os.getpid(), [copier.pid, *probe_pids])

    def hear(self, host: str, message: Reported | Death | Gone, elapsed_s: float) -> None:
        if isinstance(message, Gone):
            self._read_output()
            self._gone, self._gone_at = message, time.monotonic()
        elif isinstance(message, Death) and not self._interrupted and not self._follows_the_first(message):
            self._read_output()
            # Of those whose code the kernel would not tell, only the last few can matter.
            self._deaths = [pair for pair in self._deaths if pair[1].code or pair[0] > time.monotonic() - 30]
            self._deaths.append((time.monotonic(), message))

    def tick(self, hosts: list[HostSample], elapsed_s: float, last: bool) -> Tick:
        self._read_output()
        ranks = [rank for host in hosts for rank in host.ranks]
        for rank in ranks:
            rank.step = self._log.rank_steps.get(rank.rank) if rank.step is None else rank.step
        if last:
            self._settle(0)
        if rss := sum(rank.rss_bytes or 0 for rank in ranks):
            self._peak_rss_bytes = max(self._peak_rss_bytes or 0, rss)
        return Tick(elapsed_s, "ending" if last else "running", hosts, self._log.progress(), self._log.repeats >= 2)

    def first_death(self) -> Death | None:
        self._settle(_SETTLE_S)
        return self._first

    def ending(self) -> Ending | None:
        if not self._gone or (self._job and self._job.returncode is None):
            return None
        code = self._job.returncode if self._job else self._gone.code
        for copier in self._ours:
            self._children.wait(copier, 1)
        self._read_output()
        self._settle(0)
        if not self._first and code != 0:
            self._first = self._from_output(code)
        if code is None:
            return Ending("completed", "The job has ended. This kernel does not tell its exit code to others.")
        message = f"The job {linux.how_it_ended(code)}."
        if code and self._first:
            message += f" {deaths.describe(self._first)}"
        if left := self._children.descendants(self._spared()):
            message += f" It left these running: pids {', '.join(str(process.pid) for process in left[:10])}."
        return Ending("failed" if code else "completed", message, job_exit_code=code if code >= 0 else 128 - code)

    def interrupt(self, ending: Ending) -> Ending:
        self._interrupted = True
        if self._plan.pid:
            return ending._replace(message=f"{ending.message} Pid {self._plan.pid} was not ours to stop, and goes on.")
        self._survivors = self._children.end_all(_GRACE_S, self._spared())
        return ending

    def wind_down(self) -> list[int]:
        for copier in self._ours:
            self._children.wait(copier, 1 if self._interrupted else 0)
        return self._survivors

    def figures(self, ending: Ending, last: Snapshot | None, latency: Histograms) -> Metrics:
        totals, caches = (last.totals, [host.cache for host in last.hosts if host.cache]) if last else (None, [])
        cache = max(caches, key=lambda scan: scan.used_bytes, default=None)
        return WatchMetrics(
            au_percent=self._log.au_percent,
            samples_per_s=self._log.samples_per_s,
            steps=totals.step if totals else None,
            read_bytes=totals.read_bytes if totals else None,
            written_bytes=totals.written_bytes if totals else None,
            peak_rss_bytes=self._peak_rss_bytes,
            cache=WatchedCache(**msgspec.structs.asdict(cache), limit_bytes=self._plan.cache_bytes) if cache else None,
        )

    def caveats(self, ending: Ending, figures: Metrics, findings: Iterable[Finding]) -> list[Caveat]:
        found = [] if ending.status == "completed" else [caveats.partial(ending.status)]
        if size := log_reader.LogFile(self._overflow).size() if self._overflow else 0:
            text = f"The results disk would not take all of the job's output. The next {units.size(size)} of it"
            beyond = ", and anything after that is lost" * (size >= output_copier.MOST_OVERFLOW_BYTES)
            found.append(Caveat("output-lost", f"{text} is in {self._overflow}{beyond}. Copy that file to keep it."))
        return found

    def _follows_the_first(self, death: Death) -> bool:
        """A job can survive the loss of a worker, and then die of something else."""
        if not self._first:
            return False
        own_cause = death.oom_evidence or death.signal in linux.FAULT_SIGNALS
        survived = own_cause or time.monotonic() - self._first_at > _CONSEQUENCE_S
        return not (self._first.worker and not death.worker and survived)

    def _settle(self, age_s: float) -> None:
        known = [(at, death) for at, death in self._deaths if death.code or death.oom_evidence]
        if known and time.monotonic() - known[0][0] >= age_s:
            self._deaths = []
            if death := self._explained(known):
                self._first, self._first_at = death, known[0][0]

    def _spared(self) -> set[int]:
        return {*self._probe_pids, *(child.pid for child in self._ours)}

    def _read_output(self) -> None:
        for line in self._tail.latest_lines():
            self._log.add(line, time.monotonic())

    def _explained(self, known: list[tuple[float, Death]]) -> Death | None:
        """Launchers kill the survivors fast, and a crash can be slow to end, so a cause goes before the order."""
        self._read_output()
        at, death = min(known, key=lambda pair: not (pair[1].oom_evidence or pair[1].signal in linux.FAULT_SIGNALS))
        killed = death.signal == signal.SIGKILL and not death.oom_evidence and not death.worker
        # A rank that aborts is killed by its launcher along with the others, in any order.
        if killed and (aborted := self._log.aborting_rank(at)) is not None:
            death = next((other for _, other in known if other.rank == aborted), death)
            death = replace(death, rank=aborted, signal=None, exit_code=1)
        alone = self._job is not None and death.pid == self._job.pid
        # Nothing that a lone script printed is a consequence, however late the output copier has written it.
        death = self._log.explain(death, time.monotonic() if alone else at)
        # One that exits with a code of its own, and no exception, has not crashed.
        return None if alone and not death.signal and not death.stack else death

    def _from_output(self, code: int | None) -> Death | None:
        """For a death that came before the probe saw the process, or whose code the kernel would not tell."""
        rank, told = self._log.reported_death or (None, code if code and code < 0 else None)
        # A launcher can be gone before the ranks that it has killed are.
        rank = self._log.aborting_rank(self._gone_at) if rank is None else rank
        seen = [death for _, death in self._deaths if rank in (None, death.rank)]
        death = seen[0] if seen else Death(rank=rank or 0, host=os.uname().nodename, pid=None)
        death = replace(
            death, signal=-told if told and told < 0 else None, exit_code=told if told and told > 0 else None
        )
        # With a code other than 1, a lone script's traceback was of an exception that it handled.
        if death.code or seen or code in (None, 1) or code > 128:
            death = self._log.explain(death, self._gone_at)
        return death if death.code or death.stack else None


def _make_overflow(run: Run) -> Path:
    """Now, on another disk than the results', because nothing can be made in the run folder once that is full."""
    ours, temp_dir = run.path.stat().st_dev, tempfile.gettempdir()
    usable = (place for place in (temp_dir, "/dev/shm") if os.access(place, os.W_OK) and os.stat(place).st_dev != ours)
    fd, name = tempfile.mkstemp(".log", "feedbench-output-", next(usable, temp_dir))
    os.close(fd)
    # A results folder on SMB or FAT may have no links. The result still says where the file is.
    with contextlib.suppress(OSError):
        log_reader.overflow_link(run.output_log).symlink_to(name)
    return Path(name)
