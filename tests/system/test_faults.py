import os
import signal

import msgspec
import pytest
from support.faults import FAULTS, RUN, Stage
from support.storage import fuse_available

from feedbench.engine.diagnosis.finding_tracker import FindingTracker
from feedbench.engine.records import journal
from feedbench.engine.records.runs import Run

# These wait out the real limits: of our own ranks, of a request, and of a watched job. A torchrun job starts too slowly
# for shorter ones.
REAL_TIME = (
    "SIGSTOP",
    "hung storage",
    "watched: reads stop",
    "watched: killed loader worker",
    "watched: stopped loader worker",
)


@pytest.fixture
def stage(cli, data, tmp_path):
    with Stage(cli, data, tmp_path) as made:
        yield made


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_is_named_with_its_culprit(stage, needs, name):
    fault = FAULTS[name]
    needs(fault.needs != "root" or os.geteuid() == 0, "root, for a cgroup or a mount")
    needs(fault.needs != "fuse" or fuse_available(), "FUSE: the fuse3 package, and access to /dev/fuse")
    if name not in REAL_TIME:
        stage.cli.hurry()
    job = fault.cause(stage)
    finding = job.finding(fault.kind)
    if not all(text in str(finding) for text in fault.mentions) and "stacks" in finding["evidence"]:
        # On a busy machine a stack may come a tick after its finding.
        finding = job.until("finding", lambda event: all(text in str(event) for text in fault.mentions))
    assert fault.culprits in (None, finding["culprits"])
    assert [text for text in fault.mentions if text not in str(finding)] == []
    assert finding["advice"]
    before = [event["kind"] for event in job.alarms() if event["kind"] != fault.kind]
    assert before == (["memory-growth"] if fault.kind == "oom-killed" else [])


def test_a_finding_is_raised_once_updated_cleared_and_replays(stage):
    job = stage.cli.start(RUN, stage.data)
    pid = job.stepping()["ranks"][2]["pid"]
    os.kill(pid, signal.SIGSTOP)
    raised = job.finding("straggler")
    assert (raised["ranks"], raised["culprits"], set(raised["evidence"]["stacks"])) == ([0, 1, 2], [2], {"2", "0"})
    assert job.finding("straggler", "updated")["id"] == raised["id"]
    os.kill(pid, signal.SIGCONT)
    assert job.finding("straggler", "cleared")["id"] == raised["id"]
    job.process.send_signal(signal.SIGINT)
    assert job.finish().alarms() == [raised]
    assert [found["state"] for found in job.result["findings"] if found["kind"] == "straggler"] == ["cleared"]

    run = Run(job.run_dir)
    book, reader = FindingTracker(run.plan), journal.JournalReader(run.journal_file)
    inputs = [pair for kind in (reader.ticks, reader.stacks) for pair in zip(kind.offsets, kind, strict=True)]
    replayed, recorded = [found for _, entry in sorted(inputs) for found in book.add(entry)], list(reader.findings)
    assert msgspec.to_builtins(replayed) == msgspec.to_builtins(recorded)


def test_the_stall_timeout_ends_a_run_whose_rank_will_not_die(cli, data, mount):
    storage = mount(data)
    job = cli.start(RUN, storage.path, "--stall-timeout=3")
    job.stepping()
    storage.mark("hold", "img_0601_of_1200.jpeg")
    assert (job.finish().code, job.result["status"]) == (4, "stalled")
    assert "img_0601_of_1200.jpeg" in job.result["message"]
    assert len(job.result["surviving_pids"]) == 1


def test_a_rank_killed_while_stuck_in_the_kernel_still_ends_the_run(cli, data, mount):
    storage = mount(data)
    storage.mark("hold", "img_0601_of_1200.jpeg")
    job = cli.start(RUN, storage.path)
    os.kill(job.stepping(8)["ranks"][1]["pid"], signal.SIGKILL)
    assert (job.finish().code, job.alarms()[-1]["kind"], job.alarms()[-1]["culprits"]) == (1, "killed", [1])


@pytest.mark.alone
def test_a_result_says_what_limited_it(cli, data, data_in_memory, mount):
    def limit(path, *params):
        job = cli.run("training run -m retinanet --no-drop-caches -p train.epochs=1", *params, "-dd", path)
        return job.metrics["limited_by"], job.metrics["page_cache_percent"], {f["kind"] for f in job.result["findings"]}

    # Another test may have dropped the page cache.
    limit(data)
    # The kernel may take back a page at any time.
    cached = pytest.approx(100, abs=10)
    assert limit(data, "metric.au=0.2") == (None, cached, {"page-cache"})
    assert limit(data, "train.computation_time=1e-6") == ("client-cpu", cached, {"page-cache", "client-bound"})
    assert limit(mount(data_in_memory, latency=0.05).path) == ("storage", None, {"storage-bound"})


def test_healthy_jobs_that_look_idle_raise_nothing(stage, mount, cli):
    """Side by side, so each also runs on a busy machine. All outlast the limit."""
    storage = mount(stage.data)
    storage.mark("hold")
    cli.datagen(stage.scratch / "flux", "flux", 24, "dataset.num_samples_per_file=2")
    long_steps = (
        "training run -m retinanet -p train.epochs=1 train.total_training_steps=1 train.computation_time=14 -dd"
    )
    jobs = [
        stage.plain("fsync", storage.path / "retinanet/train/img_0000_of_1200.jpeg"),
        stage.plain("read_by_mmap", stage.scratch / "mapped", 15),
        stage.plain("compute_and_log", "-", 15),
        stage.plain("read_a_socket", "-", 15),
        cli.start("training run -m flux -p reader.batch_size=4 -dd", stage.scratch / "flux"),
        cli.start(long_steps, stage.data),
    ]
    for job in jobs[1:]:
        job.finish()
    storage.clear()
    assert [job.alarms() for job in (jobs[0].finish(), *jobs[1:])] == [[]] * len(jobs)


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("memory-growth", 137),
        ("flat-reads", 4),
        ("busy-poll", 4),
        ("crashed", 139),
        ("cache-overflow", 0),
        ("storage-hang", 4),
    ],
)
def test_the_demo_causes_each_defining_failure(cli, tmp_path, needs, fault, code):
    needs(fault != "memory-growth" or os.geteuid() == 0, "root, for a cgroup")
    (scratch := tmp_path / "tmp").mkdir()
    cli.env["TMPDIR"] = str(scratch)
    cli.hurry()
    job = cli.run("demo --fault", fault)
    assert (job.code, job.alarms()[0]["kind"]) == (code, fault)
    assert (list(scratch.iterdir()), cli.processes()) == ([], [])
