"""What `watch` sees of a job: its output, steps, ranks, bytes and memory, and the workload that imitates it."""

import os
import re
import shlex
import subprocess
import sys

import pytest
from support.faults import JOBS

PYTHON = sys.executable
BAR = """if True:
    import sys, time
    print("a terminal" if sys.stdout.isatty() else "a pipe")
    for step in range(1, 41):
        print(f"\\rEpoch 1: {step * 100 // 40}%|##   | {step}/40 [00:01<00:02, 10.00it/s]", end="")
        time.sleep(0.1)
    print()
"""


def test_a_bar_gives_steps_is_shown_as_it_moves_and_is_one_line_in_the_log(cli):
    cli.env.pop("PYTHONUNBUFFERED", None)
    job = cli.run("watch --", PYTHON, "-c", BAR)
    assert any(0 < (event["totals"]["step"] or 0) < 40 for event in job.all("progress"))
    assert (job.metrics["steps"], job.stderr.count("Epoch 1") > 1) == (40, True)
    assert (job.run_dir / "output.log").read_text() == "a pipe\nEpoch 1: 100%|##   | 40/40 [00:01<00:02, 10.00it/s]\n"


def test_the_job_gets_a_terminal_when_the_user_has_one(cli, terminal):
    terminal.type(
        shlex.join(["feedbench", "watch", "--batch", "--", "sh", "-c", "test -t 1 && echo on-a-$(echo terminal)"])
    )
    terminal.shows("on-a-terminal")


def test_a_step_pattern_finds_steps_and_a_bad_one_is_refused(cli):
    job = cli.run("watch --step-pattern", r"<(?P<step>\d+)>", "--", "echo", "at <12>")
    assert job.metrics["steps"] == 12
    for pattern, message in ((r"\d+", "a group named step"), ("(", "not a regular expression")):
        assert message in cli.run("watch --step-pattern", pattern, "--", "true").result["message"]


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "data.bin").write_bytes(os.urandom(50_000_000))
    return path


# After another test has dropped the page cache, the job reads its interpreter from storage too.
@pytest.mark.alone
@pytest.mark.parametrize(
    "script",
    [
        pytest.param(
            "{python} -S -c \"import time; time.sleep(1.3); open('{file}', 'rb').read()\"", id="the last second"
        ),
        pytest.param(
            "PMI_RANK=0 {python} -S -c \"import time; time.sleep(1.3); open('{file}', 'rb').read()\"; true",
            id="a rank's last second",
        ),
        pytest.param(
            '{python} -S -c "import os, time; time.sleep(2.3); '
            "os.write(1, open('{file}', 'rb').read()); time.sleep(2)\" | cat > /dev/null",
            id="a pipe",
        ),
    ],
)
def test_a_file_is_counted_once(cli, file, script):
    metrics = cli.run("watch -- sh -c", script.format(python=PYTHON, file=file)).metrics
    assert (metrics["read_bytes"], metrics["written_bytes"] < 1e6) == (pytest.approx(50e6, rel=0.05), True)


def test_reads_that_may_have_been_of_a_pipe_are_left_out_with_a_caveat(cli, file):
    result = cli.run("watch -- sh -c", f"cat {file} | cat > /dev/null; true").result
    assert (result["metrics"]["read_bytes"] < 55e6, [caveat["kind"] for caveat in result["caveats"]]) == (
        True,
        ["limited-view"],
    )


@pytest.mark.alone
def test_reads_through_mmap_come_from_storage_once_and_then_from_memory(cli, file, needs):
    needs(subprocess.check_output(["stat", "-fc%T", file]).strip() != b"tmpfs", "a temporary folder on a disk")
    code = f"""if True:
        import mmap, os
        os.fsync(fd := os.open({str(file)!r}, os.O_RDONLY))
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        mmap.mmap(fd, 0, prot=mmap.PROT_READ)[::4096]
        os.read(fd, 1 << 26)
    """
    metrics = cli.run("watch --", PYTHON, "-S", "-c", "import time; time.sleep(1)\n" + code).metrics
    assert metrics["storage_read_bytes"] == pytest.approx(50e6, rel=0.1)
    assert metrics["read_bytes"] >= metrics["storage_read_bytes"]


def test_memory_that_workers_share_counts_once(cli):
    job = cli.start(
        "watch --", PYTHON, "-c", "import os, time; x = b'x' * 300_000_000; os.fork(); os.fork(); time.sleep(99)"
    )
    job.until("progress", lambda event: (event["totals"]["rss_bytes"] or 0) > 1.2e9 and event["totals"]["pss_bytes"])
    assert max(event["totals"]["pss_bytes"] or 0 for event in job.all("progress")) < 400e6


@pytest.mark.parametrize(
    ("style", "mode", "words"),
    [
        ("lightning", "exception", "bad batch"),
        # spawn prints only one rank's error, and which that is varies.
        ("spawn", "exception", "bad batch|closed its connection to rank 0"),
        ("spawn", "segfault", "SIGSEGV"),
    ],
)
def test_ranks_that_a_job_starts_itself_are_found_and_the_first_to_die_is_named(cli, tmp_path, style, mode, words):
    cli.env["GLOO_SOCKET_IFNAME"] = "lo"
    job = cli.run("watch --", PYTHON, JOBS / "self_launched.py", style, mode, tmp_path)
    assert max(event["rank_count"] for event in job.all("progress")) == 2
    (alarm,) = job.alarms()
    assert (alarm["kind"], alarm["culprits"], bool(re.search(words, alarm["summary"]))) == ("crashed", [1], True)


def test_crashes_of_two_ranks_are_two_findings(cli):
    rank = (
        f"{PYTHON} -c 'import ctypes, os, time; time.sleep(2 + 3 * int(os.environ[\"PMI_RANK\"])); ctypes.string_at(0)'"
    )
    job = cli.run("watch -- sh -c", f"for r in 0 1; do PMI_RANK=$r {rank} & done; wait")
    assert [(found["kind"], found["culprits"]) for found in job.result["findings"]] == [
        ("crashed", [0]),
        ("crashed", [1]),
    ]


def test_a_watcher_without_the_right_to_see_says_so_at_the_start_and_in_the_result(cli, needs):
    needs(os.geteuid() == 0, "root, to run a job as another user")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=65534) as process:
        # Root without its capabilities may not look into another user's process either.
        job = cli.start("watch --pid", process.pid, wrapper=["setpriv", "--bounding-set=-sys_ptrace"])
        job.until("progress", lambda event: event["elapsed_s"] > 2)
    (caveat,) = job.finish().result["caveats"]
    assert (caveat["kind"], caveat["text"] in job.stderr, job.metrics["read_bytes"]) == ("limited-view", True, None)


@pytest.mark.parametrize(("files_per_step", "file_bytes"), [(8, 120_000), (0.1, 6_000_000)])
def test_the_imitation_demands_what_the_job_read(cli, tmp_path, files_per_step, file_bytes):
    (folder := tmp_path / "data").mkdir()
    for number in range(20):
        (folder / f"{number}.bin").write_bytes(bytes(file_bytes))
    code = f"""if True:
        import glob, itertools, time
        def pieces():
            for path in itertools.cycle(glob.glob({str(folder)!r} + "/*")):
                with open(path, "rb", buffering=0) as file:
                    for _ in range({max(1, round(1 / files_per_step))}):
                        yield file.read({int(file_bytes * min(1, files_per_step))})
        source, started = pieces(), time.monotonic()
        for step in range(1, 241):
            for _ in range({max(1, files_per_step)}):
                next(source)
            time.sleep(max(0, started + step * 0.05 - time.monotonic()))
            print(f"step {{step}}/240")
    """
    job = cli.run("watch --", PYTHON, "-c", code)
    workload = tmp_path / "like.yaml"
    assert cli.run("report", job.run_dir, "--workload", workload).code == 0
    text = workload.read_text()
    assert ("# measured" in text, "# guessed" in text) == (True, True)
    cli.run("training datagen -p dataset.num_files_train=40 --workload-file", workload, "-dd", tmp_path / "like")
    line = "training run -na 1 -p dataset.num_files_train=40 train.total_training_steps=3 --workload-file"
    demand = cli.run(line, workload, "-dd", tmp_path / "like").metrics["demanded_bytes_per_s"]
    assert demand == pytest.approx(files_per_step * file_bytes / 0.05, rel=0.1)
    assert next((tmp_path / "like").rglob("img_*")).stat().st_size == pytest.approx(file_bytes, rel=0.1)


def test_a_job_with_no_steps_cannot_be_imitated(cli, tmp_path):
    job = cli.run("report", cli.run("watch -- true").run_dir, "--workload", tmp_path / "like.yaml")
    assert (job.code, "--step-pattern" in job.result["message"], (tmp_path / "like.yaml").exists()) == (2, True, False)
