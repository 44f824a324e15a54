"""Run folders made from generated samples, by the supervisor's own diagnosis and recorder."""

import random

from support.datasets import workload

from feedbench.engine.diagnosis.finding_tracker import FindingTracker
from feedbench.engine.jobs.training.group import TrainingGroup
from feedbench.engine.jobs.training.metrics import TrainingMetrics
from feedbench.engine.launch.placement import Placement
from feedbench.engine.plan import Plan
from feedbench.engine.plan.group import Submission
from feedbench.engine.records import runs
from feedbench.engine.records.progress import ProgressTracker
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.storage.target import Target
from feedbench.engine.supervisor.recorder import Recorder
from feedbench.engine.system.cgroup import Memory
from feedbench.engine.telemetry.samples import HostLoad, HostSample, RankSample, Stack, Tick, Times
from feedbench.workloads.hosts import Host

NAME = "20260102_030405-retinanet-b200-abcdef"
_STEPS_A_SECOND, _STEP_BYTES, _STEP_S = 20, 24 * 322957, 0.04755


def training_group(settings, ranks, model="retinanet", edition="3.0", folder="/", **placed):
    return TrainingGroup(
        job="training",
        model=model,
        accelerator="b200",
        workload=settings,
        target=Target(folder=folder),
        placement=Placement(ranks=ranks, **placed),
        submission=Submission(edition=edition),
    )


def group_for(ranks, seconds, hosts=1):
    settings = workload("retinanet", dataset__num_files_train=ranks * 24 * _STEPS_A_SECOND * max(1, seconds // 8))
    named = tuple(Host(f"node{n:03}", ranks // hosts) for n in range(hosts))
    return training_group(settings, ranks, folder="/mnt/[/data]/retinanet", hosts=named, memory_bytes=hosts << 38)


def plan_for(ranks, seconds, hosts=1):
    return Plan(groups=(group_for(ranks, seconds, hosts),))


def ticks(plan, seconds, stall=(), culprit=3):
    """In the seconds of `stall`, the culprit is stopped and the others wait."""
    noise, worked, group = random.Random(1), 0, plan.subject
    extra, waited = [0] * group.ranks, [0.0] * group.ranks
    for second in range(1, seconds + 1):
        stalled = second in stall
        worked += not stalled
        step, samples = worked * _STEPS_A_SECOND, []
        for rank in range(group.ranks):
            if not stalled:
                extra[rank] = noise.randrange(2 * _STEP_BYTES)
                waited[rank] += noise.random() * 0.04
            state = ("stopped" if rank == culprit else "sync-wait") if stalled else "computing"
            compute_s = step * _STEP_S
            times = Times(waited[rank], compute_s, second - compute_s - waited[rank], compute_s, second)
            times.au_percent = 100 * compute_s / second
            read = step * _STEP_BYTES + extra[rank]
            epoch = min(8, 1 + step // group.steps_per_epoch)
            rss = (54 << 20) + 4096 * (rank * 37 % 101)
            cpu_s = waited[rank] + worked * 0.02
            samples.append(RankSample(rank, 9000 + rank, state, step, epoch, read, 0, 0, rss, cpu_s, times))
        hosts, first = [], 0
        for host in group.placement.hosts:
            own, first = samples[first : first + host.ranks], first + host.ranks
            load = HostLoad(worked * 9.0, second * 64.0, 0, 0, sum(rank.read_bytes for rank in own), 0, worked * 0.02)
            hosts.append(HostSample(host.name, second, own, load, Memory(1 << 38, 1 << 37)))
        yield Tick(second, "training", hosts)


def record(results_dir, ranks, seconds, hosts=1, stall=(), name=NAME, diagnosed=True):
    run, plan = Run(results_dir / "feedbench" / name), plan_for(ranks, seconds, hosts)
    run.path.mkdir(parents=True)
    runs.write_json(run.plan_file, plan)
    run.output_log.write_text("[3] a line of rank 3's, with [red]\n[0] one of rank 0's\n")
    book, tracker, recorder = FindingTracker(plan), ProgressTracker(plan), Recorder(run.journal_file)
    recorder.latencies = {
        rank: {140 + n: 100 * min(n + 1, 12 - n) for n in range(12)} | {169: 90} for rank in range(ranks)
    }
    for tick in ticks(plan, seconds, stall):
        if diagnosed:
            recorder.findings(book.add(tick))
            for rank in book.stacks_due():
                book.add(stack := Stack(rank, "MainThread (most recent call first):\n  wait (world.py:1)"))
                recorder.note(tick.elapsed_s, stack)
        seen = tracker.add(tick, book.findings.values())
        recorder.tick(tick, seen, run.output_log.stat().st_size, diagnosed and book.window.just_halted)
    result = Result(
        status="passed",
        message="Generated for a test.",
        run_id=name,
        run_dir=f"/results/feedbench/{name}",
        job="training",
        verdict=plan.subject.verdict(),
        metrics=TrainingMetrics(
            au_percent=seen.totals.au_percent, read_bytes=seen.totals.read_bytes, steps=seen.totals.step
        ),
        findings=list(book.findings.values()),
    )
    runs.write_json(run.result_file, result)
    return run
