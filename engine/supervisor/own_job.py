"""One of our own jobs, as the supervisor follows it: launching the ranks, and judging how they ended."""

import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from feedbench.engine.diagnosis import deaths, pace
from feedbench.engine.diagnosis.finding_tracker import RuleGuard
from feedbench.engine.jobs import caveats, dlio_summary, metrics, partial_metrics
from feedbench.engine.jobs.metrics import Metrics
from feedbench.engine.jobs.partial_metrics import Histograms
from feedbench.engine.launch import launcher
from feedbench.engine.records import runs
from feedbench.engine.records.result import Caveat
from feedbench.engine.records.runs import Run
from feedbench.engine.storage import backend_of
from feedbench.engine.supervisor.children import Children
from feedbench.engine.supervisor.job import Ending, SupervisedJob
from feedbench.engine.system import log_reader, secrets
from feedbench.engine.system.linux import how_it_ended, python_module, raise_descriptor_limit
from feedbench.engine.telemetry import protocol
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.protocol import Gone, LauncherParams, Reported
from feedbench.engine.telemetry.rank_messages import Assignment, CacheDrop, Checkpointed, Epoch, Finished, FirstStep
from feedbench.engine.telemetry.samples import Death, HostSample, Lap, Phase, Tick, total_use
from feedbench.engine.telemetry.snapshot import Snapshot
from feedbench.workloads import units
from feedbench.workloads.plan import CheckpointPlan, DatasetPlan, OwnPlan

_PHASES: dict[str, Phase] = {"training": "training", "datagen": "generating", "verify": "verifying"}
# The last reports, or the death that explains it, may still be on their way when the launcher exits.
_LAST_WORDS_S = 2
_ABORT_UPLOADS_S = 12
_LAPS = 10


class OwnJob(SupervisedJob):
    def __init__(self, run: Run, plan: OwnPlan, sockets_dir: Path, children: Children, guard: RuleGuard) -> None:
        self._run, self._plan, self._children, self._guard = run, plan, children, guard
        self._params = protocol.decode(sys.stdin.buffer.read(), LauncherParams).words
        self._epochs: list[list[Epoch]] = [[] for _ in range(plan.ranks)]
        self._checkpoints: list[list[Checkpointed]] = [[] for _ in range(plan.ranks)]
        self._drops: dict[str, list[CacheDrop]] = {}
        self._started_unix_s = time.time()
        self._finished: dict[int, Finished] = {}
        self._first_step_s: float | None = None
        self._first_working: Tick | None = None
        self._last: Tick | None = None
        self._death: Death | None = None
        self._launcher_gone_at: float | None = None
        self._sockets_dir = sockets_dir
        self.last_sample_s += protocol.LAST_SCAN_S if plan.cache_dir else 0
        self._grace_s = _ABORT_UPLOADS_S if backend_of(plan.folder).uploads and plan.lacking_bytes is not None else 0
        self._launcher: subprocess.Popen[bytes] | None = None

    def launch(self, probe_pids: list[int]) -> Assignment:
        raise_descriptor_limit()
        plan, how = self._plan, replace(self._plan.launching, params=self._params)
        program = python_module("rank", str(self._sockets_dir), launcher.RANK_VARIABLES[how.kind], str(self._grace_s))
        command = launcher.ranks(how, plan.hosts, plan.ranks, program, self._sockets_dir)
        with self._run.output_log.open("ab") as log:
            self._launcher = self._children.start(command.words, stdout=log, stderr=log, env=command.environment)
        if plan.hosts:
            pids = map(str, (self._launcher.pid, *probe_pids))
            self._children.start(python_module("launch.reaper", str(self._grace_s + 3), *pids), stdin=subprocess.PIPE)
        return Assignment(plan, backend_of(plan.folder).variables())

    def hear(self, host: str, message: Reported | Death | Gone, elapsed_s: float) -> None:
        match message:
            case Death():
                self._death = self._death or message
            case Reported(_, FirstStep()):
                self._first_step_s = elapsed_s
            case Reported(rank, Epoch() as epoch):
                self._epochs[rank].append(epoch)
            case Reported(rank, Checkpointed() as checkpointed):
                self._checkpoints[rank].append(checkpointed)
            case Reported(_, CacheDrop() as drop):
                self._drops.setdefault(host, []).append(drop)
            case Reported(rank, Finished() as finished):
                self._finished[rank] = finished

    def tick(self, hosts: list[HostSample], elapsed_s: float, last: bool) -> Tick:
        idle = ("starting", "stopped", "dead", "unknown")
        started = any(rank.state not in idle or rank.step for host in hosts for rank in host.ranks)
        phase = self._phase() if started else "starting"
        over = last or len(self._finished) == self._plan.ranks
        self._last = Tick(elapsed_s, "ending" if over else phase, hosts, checkpoints=self._laps())
        self._first_working = self._first_working or (self._last if started else None)
        return self._last

    def _laps(self) -> list[Lap]:
        if not (done := min(map(len, self._checkpoints))):
            return []
        latest = zip(*(records[max(0, done - _LAPS) : done] for records in self._checkpoints), strict=True)
        return [
            Lap(lap[0].saving, lap[0].number, max(r.seconds for r in lap), sum(r.moved_bytes for r in lap))
            for lap in latest
        ]

    def _phase(self) -> Phase:
        if not isinstance(self._plan, CheckpointPlan):
            return _PHASES[self._plan.job]
        written = min(map(len, self._checkpoints)) >= self._plan.workload.checkpoint.num_checkpoints_write
        return "loading" if written else "saving"

    def first_death(self) -> Death | None:
        return self._death

    def ending(self) -> Ending | None:
        """Success takes every rank's finish record and a clean exit."""
        if self._death:
            return Ending("failed", deaths.describe(self._death))
        code = self._launcher.returncode if self._launcher else None
        if code is None:
            return None
        if not code and len(self._finished) == self._plan.ranks:
            return self._completed()
        self._launcher_gone_at = self._launcher_gone_at or time.monotonic()
        if time.monotonic() - self._launcher_gone_at < _LAST_WORDS_S:
            return None
        printed = "\n".join(log_reader.last_lines(self._run.output_log))
        said = launcher.explain(secrets.redact(printed, secrets.known_values({}, self._params)))
        finished = f"{len(self._finished)} of {self._plan.ranks} ranks finished"
        return Ending("failed", f"The MPI launcher {how_it_ended(code)}, with {finished}: {said}.")

    def wind_down(self) -> list[int]:
        """After the probe has gone, when keepers end their ranks. Returns the pids that would not die."""
        if self._launcher:
            self._children.wait(self._launcher, 1 + self._grace_s + bool(self._plan.hosts))
        return self._children.end_all()

    def figures(self, ending: Ending, last: Snapshot | None, latency: Histograms) -> Metrics:
        figures = ending.metrics or self._so_far(last, latency)
        final = total_use(record.cache for record in self._finished.values())
        if last and (use := final if ending.metrics else last.totals.cache):
            figures["cache"] = metrics.cache(self._plan, use, figures["read_bytes"], last.hosts)
        if self._drops:
            figures["cache_drops"] = [
                {"host": host, "dropped": sum(not drop.error for drop in drops), "error": _last_error(drops)}
                for host, drops in sorted(self._drops.items())
            ]
        return figures | ({"time_to_first_step_s": self._first_step_s} if self._plan.job == "training" else {})

    def caveats(self, ending: Ending, figures: Metrics, findings: Iterable[Finding]) -> list[Caveat]:
        plan = self._plan
        found = [] if ending.metrics else [caveats.partial(ending.status, plan.job)]
        found += caveats.page_cache(plan, figures.get("page_cache_percent"))
        if ending.metrics and isinstance(plan, DatasetPlan) and plan.job == "training":
            found += caveats.of_training(plan, figures, self._epochs)
        return caveats.one_of_each([*found, *caveats.of_stalls(findings)])

    def _so_far(self, last: Snapshot | None, latency: Histograms) -> Metrics:
        plan, totals = self._plan, last.totals if last else None
        if isinstance(plan, CheckpointPlan):
            return partial_metrics.checkpointing(plan, self._last, totals, self._checkpoints)
        if plan.job == "training":
            return partial_metrics.training(plan, self._last, totals, self._epochs, latency)
        verb = "write" if plan.job == "datagen" else "read"
        return partial_metrics.transfer(verb, self._first_working, self._last, totals, latency)

    def _completed(self) -> Ending:
        plan, finished = self._plan, [self._finished[rank] for rank in range(self._plan.ranks)]
        if isinstance(plan, CheckpointPlan):
            figures = metrics.checkpointing(plan, self._checkpoints, finished)
            self._write_summary(figures)
            done = f"Wrote {len(figures['writes'])} and read {units.counted(len(figures['reads']), 'checkpoint')}"
            cached = pace.page_cache(plan, figures["page_cache_percent"], list(range(plan.ranks)))
            size = max(each["bytes"] for each in (*figures["writes"], *figures["reads"]))
            done += f" of {units.size(size)}."
            if size > 1.01 * figures["checkpoint_bytes"]:
                done += (
                    f" The files that were read are larger than the plan's {units.size(figures['checkpoint_bytes'])}."
                )
            return Ending("completed", done, figures, tuple(cached))
        files = units.counted(plan.steps, "file")
        if plan.job == "training":
            figures = metrics.training(plan, self._epochs, finished)
            self._write_summary(figures)
            whole = metrics.stretch(plan, figures, finished)
            judged = None if whole.au_percent is None else self._guard(pace.limited_by, plan, whole)
            limit, slow = judged or (None, [])
            figures |= {"limited_by": limit, "slow_ranks": slow, "page_cache_percent": whole.cached_percent}
            observed = self._guard(pace.observe, plan, whole) or []
            seen = [found for found in observed if limit or found.kind == "page-cache"]
            return _judge_training(figures)._replace(observations=tuple(seen))
        if plan.job == "datagen":
            figures = metrics.datagen(finished)
            kept = plan.steps - figures["files"]
            resumed = f", {kept:,} of which were already there" if kept else ""
            return Ending("completed", f"{plan.folder} holds {files}{resumed}.", figures)
        figures = metrics.verify(finished)
        if count := figures["damaged_files"]:
            return Ending("failed", f"{count:,} of {files} damaged: {'; '.join(figures['problems'][:5])}.", figures)
        if plan.manifest:
            return Ending("completed", f"Verified {files}: every byte is as it was generated.", figures)
        return Ending(
            "completed", f"Read {files}: none is missing or short. With no manifest, changes cannot be seen.", figures
        )

    def _write_summary(self, figures: Metrics) -> None:
        summary = dlio_summary.summary(self._plan, figures, self._started_unix_s, time.time())
        try:
            runs.write_json(self._run.path / "summary.json", summary)
        except OSError as error:
            figures["summary_error"] = error.strerror


def _last_error(drops: list[CacheDrop]) -> str | None:
    return next((drop.error for drop in reversed(drops) if drop.error), None)


def _judge_training(figures: Metrics) -> Ending:
    au, threshold = figures["au_percent"], figures["au_threshold_percent"]
    if au is None:
        return Ending("below-threshold", "AU leaves out each epoch's first step, and there was no other.", figures)
    if au >= threshold:
        return Ending("passed", f"AU {au:.2f}% meets the threshold of {threshold:g}%.", figures)
    return Ending("below-threshold", f"AU {au:.2f}% is below the threshold of {threshold:g}%.", figures)
