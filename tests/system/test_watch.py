import json
import os
import re
import signal
import subprocess
import sys

import pytest
from support.cli import FEEDBENCH
from support.faults import Stage
from support.waiting import wait_for

PYTHON = sys.executable
LAUNCHERS = {
    "Open MPI": "OMPI_COMM_WORLD_RANK=$r OMPI_COMM_WORLD_SIZE=3",
    "MPICH": "PMI_RANK=$r",
    "Slurm": "SLURM_PROCID=$r SLURM_STEP_ID=0",
    "torch under Slurm": "SLURM_PROCID=0 SLURM_STEP_ID=0 RANK=$r WORLD_SIZE=3",
}


@pytest.mark.parametrize(
    ("script", "code", "status"), [("true", 0, "completed"), ("exit 7", 7, "failed"), ("kill $$", 143, "failed")]
)
def test_the_jobs_exit_code_is_ours(cli, script, code, status):
    job = cli.run("watch -- sh -c", script)
    assert (job.code, job.result["status"], cli.processes()) == (code, status, [])
    assert [found["kind"] for found in job.result["findings"]] == ["killed"] * (code == 143)


@pytest.mark.parametrize(
    "words", ["", "-- no-such-program", "--pid 2000000000", "--pid 1 -- true", "--cache-size 1G -- true"]
)
def test_bad_input_is_refused(cli, words):
    assert (cli.run(f"watch {words}").code, cli.results.exists()) == (2, False)


def test_output_is_kept_and_shown_as_text(cli):
    script = r"echo out '[red]'; echo err >&2; printf '\033]0;title\007no newline'"
    done = cli.text("watch -- sh -c", script)
    assert "\nout [red]\nerr\n" in done.stdout
    assert "no newline\n" in done.stdout
    assert "\x1b" not in done.stdout
    assert (cli.run("attach").result["run_dir"] + "/output.log") in map(str, cli.results.rglob("output.log"))
    assert next(cli.results.rglob("output.log")).read_bytes() == b"out [red]\nerr\n\x1b]0;title\x07no newline"


def test_the_environment_is_only_added_to(cli, tmp_path):
    def seen(flags):
        cli.run(f"watch {flags} -- cp /proc/self/environ", tmp_path / "environ")
        text = (tmp_path / "environ").read_text()
        (tmp_path / "environ").unlink()
        return dict(pair.split("=", 1) for pair in text.split("\0") if pair)

    cli.env |= {"LANG": "C", "NO_COLOR": "1"}
    assert seen("--keep-env") == cli.env
    added = dict(seen("").items() - cli.env.items())
    assert set(added) == {"PYTHONFAULTHANDLER", "PYTHONUNBUFFERED", "DLIO_LOG_LEVEL", "FEEDBENCH_TRACK_DIR"} - set(
        cli.env
    )


def test_secrets_reach_the_job_and_nothing_else(cli, tmp_path):
    cli.env["AWS_SECRET_ACCESS_KEY"] = "sesame-one"
    script = """echo $AWS_SECRET_ACCESS_KEY $1 | tee "$2"; echo "{'access_key_id': '$(echo sesame)-three'}" """
    job = cli.run("watch -- sh -c", script, "--password", "sesame-two", tmp_path / "got")
    assert (tmp_path / "got").read_text() == "sesame-one sesame-two\n"
    everything = (
        job.stderr + json.dumps(job.events) + "".join(p.read_text(errors="replace") for p in job.run_dir.iterdir())
    )
    assert "sesame-" not in everything
    assert job.stderr.count("[redacted]") == 3


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_ranks_are_found_and_their_workers_counted(cli, launcher):
    rank = f"{PYTHON} -c 'import os, time; os.fork(); time.sleep(99)'"
    script = f"for r in 0 1 2; do {LAUNCHERS[launcher]} {rank} & done; wait"
    job = cli.start("watch -- sh -c", script)
    job.until("progress", lambda event: [(r["rank"], r["workers"]) for r in event["ranks"]] == [(0, 1), (1, 1), (2, 1)])


def test_a_stop_ends_the_whole_tree(cli):
    """One child is in a session of its own with no parent left, and one ignores SIGTERM."""
    job = cli.start("watch -- sh -c", "(setsid sleep 991 &); trap '' TERM; sleep 992")
    wait_for(lambda: len(cli.processes("sleep 99")) >= 4, "the tree")
    job.until("progress")
    job.process.send_signal(signal.SIGINT)
    assert (job.finish().code, job.result["findings"], cli.processes()) == (130, [], [])


@pytest.mark.parametrize("victim", ["engine.supervisor", "engine.probe"])
def test_the_job_outlives_its_watcher(cli, tmp_path, victim):
    script = 'until [ -e "$0" ]; do sleep 0.05; done; seq 100000 && touch "$0.done"'
    job = cli.start("watch -- sh -c", script, tmp_path / "go")
    job.until("progress")
    cli.processes(victim)[0].kill()
    assert job.finish().code == 1
    (tmp_path / "go").touch()
    wait_for((tmp_path / "go.done").exists, "the job to finish")
    wait_for(lambda: (job.run_dir / "output.log").read_text().endswith("\n100000\n"), "its output")


def test_a_running_process_is_watched_and_left_alone(cli, tmp_path):
    code = "import sys, time\nwhile True: open(sys.executable, 'rb').read(); time.sleep(0.01)"
    process = subprocess.Popen([PYTHON, "-c", code], env=cli.env)
    job = cli.start("watch --pid", process.pid)
    assert job.until("progress", lambda event: event["totals"]["read_bytes_per_s"])["ranks"][0]["pid"] == process.pid
    job.process.send_signal(signal.SIGINT)
    assert (job.finish().code, process.poll()) == (130, None)

    job = cli.start("watch --pid", process.pid)
    job.until("progress")
    process.send_signal(signal.SIGSEGV)
    assert (job.finish().code, job.alarms()[0]["kind"]) == (139, "crashed")
    process.wait(60)


def test_a_torch_job_gives_steps_and_data_wait(cli, data, tmp_path):
    with Stage(cli, data, tmp_path) as stage:
        job = stage.torchrun(60).finish()
    assert (job.code, job.alarms(), job.metrics["steps"]) == (0, [], 59)
    ranks = next(event["ranks"] for event in job.all("progress") if (event["totals"]["step"] or 0) > 20)
    assert [(rank["workers"], rank["io_wait_percent"] is None) for rank in ranks] == [(2, False)] * 2


def test_a_loop_that_waits_for_a_deadlocked_worker_shows_that_workers_stack_first(cli):
    code = """if True:
        import multiprocessing, threading
        def decode(_):
            all_busy.wait()
            if multiprocessing.current_process().name.endswith("-3"):
                lock.acquire()
        (lock := threading.Lock()).acquire()
        forking = multiprocessing.get_context("fork")
        all_busy = forking.Barrier(3)
        forking.Pool(3).map(decode, range(3))
    """
    done = cli.text("watch --stall-timeout 14 --", PYTHON, "-c", code)
    assert (done.returncode, cli.processes()) == (4, [])
    assert re.search(r"Pool\.map .*Worker \d+ \(most recent call first\):\s+decode \(<string>:6\)", done.stdout, re.S)
    (result,) = cli.results.glob("*/*/result.json")
    (finding,) = (one for one in json.loads(result.read_text())["findings"] if one["kind"] == "flat-reads")
    _, second, *others = finding["evidence"]["stacks"]["0"].split("\n\n")
    assert ("decode (<string>:6)" in second, others[0].startswith("Worker")) == (True, True)


def test_track_does_nothing_unwatched_and_imports_nothing_heavy():
    code = "import sys, feedbench; x = [1]; assert feedbench.track(x) is x; print(*sys.modules)"
    loaded = set(subprocess.check_output([PYTHON, "-c", code], text=True).split())
    assert not loaded & {"numpy", "msgspec", "zmq", "psutil", "textual"}


def test_a_tracked_loader_behaves_like_the_loader(cli):
    code = """if True:
        import feedbench, time
        batches = feedbench.track([1, 2, 3])
        assert (len(batches), batches.index(2), list(batches), list(batches)) == (3, 1, [1, 2, 3], [1, 2, 3])
        stream = feedbench.track(iter("ab"))
        assert (hasattr(stream, "__len__"), next(stream), next(stream)) == (False, "a", "b")
        time.sleep(1.5)
    """
    job = cli.run("watch --", PYTHON, "-c", code)
    assert (job.code, job.metrics["steps"]) == (0, 7)


def test_the_cache_is_audited_and_untouched(cli, tmp_path):
    (cache := tmp_path / "cache/dataset").mkdir(parents=True)
    for name, count in (("held", "1"), ("orphan", "22"), ("free", "0")):
        (cache / f"chunk-0-{name}.bin").write_bytes(bytes(1000))
        (cache / f"chunk-0-{name}.bin.cnt").write_text(count)
    before = sorted(cache.iterdir())
    job = cli.start(
        "watch --cache-size 2900 --cache-dir",
        cache.parent,
        "--",
        "sh",
        "-c",
        'sleep 99 < "$0"',
        cache / "chunk-0-held.bin",
    )
    job.until("progress", lambda event: (event["hosts"][0]["cache"] or {}).get("orphaned_shards") == 1)
    job.process.send_signal(signal.SIGINT)
    left = job.finish().metrics["cache"]
    assert (left["used_bytes"], left["pinned_shards"], left["orphaned_shards"]) == (3000, 2, 2)
    assert "was left with" in job.alarms()[-1]["summary"]
    assert sorted(cache.iterdir()) == before


def test_a_job_that_would_pick_up_our_mpirun_is_warned(cli, tmp_path):
    (site := tmp_path / "mpirun").write_text("#!/bin/sh\n")
    site.chmod(0o755)
    cli.env["PATH"] = os.pathsep.join([os.path.dirname(PYTHON), str(tmp_path), "/usr/bin"])
    assert f"hides {site}" in cli.run("watch -- mpirun --version").stderr


def test_piped_input_and_inherited_descriptors_reach_the_job(cli):
    script = f"echo piped | {FEEDBENCH} watch -- cat - <(echo substituted)"
    assert "\npiped\nsubstituted\n" in subprocess.check_output(["bash", "-c", script], env=cli.env, text=True)


def test_a_rank_variable_passed_to_children_does_not_hide_the_ranks(cli):
    rank = "sh -c 'RANK=0 WORLD_SIZE=3 sleep 99; true'"
    job = cli.start("watch -- sh -c", f"for r in 0 1 2; do PMI_RANK=$r {rank} & done; wait")
    job.until("progress", lambda event: event["rank_count"] == 3)


HANDLED = "try: open('/absent')\nexcept OSError: __import__('traceback').print_exc()\n"
TIMED_OUT = "import subprocess\ntry: subprocess.run(['sleep', '9'], timeout=1)\nexcept Exception: pass\n"
LOST_WORKER = (
    "import os, time\nif not (pid := os.fork()): time.sleep(9)\ntime.sleep(1); os.kill(pid, 9); time.sleep(3)\n"
)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (HANDLED + "raise ValueError('real')", [("crashed", "ValueError: real")]),
        (HANDLED + "exit(3)", []),
        (TIMED_OUT, []),
        (LOST_WORKER + "__import__('ctypes').string_at(0)", [("killed", "Worker"), ("crashed", "SIGSEGV")]),
    ],
)
def test_what_a_job_survived_is_not_taken_for_its_death(cli, code, expected):
    findings = cli.run("watch --", PYTHON, "-c", code).result["findings"]
    assert [found["kind"] for found in findings] == [kind for kind, _ in expected]
    assert all(text in found["summary"] for found, (_, text) in zip(findings, expected, strict=True))


def test_a_repeated_line_is_no_progress(cli):
    code = "import time\nwhile True: print('waiting for the lock', flush=True); time.sleep(0.3)"
    assert cli.run("watch --stall-timeout 3 --", PYTHON, "-c", code).code == 4


def test_a_full_results_disk_loses_none_of_the_jobs_output(cli, small_disk):
    code = "for n in range(20_000): print(n, 'x' * 80)\nraise ValueError('the real cause')"
    job = cli.run("watch -rd", small_disk("size=1m"), "--", PYTHON, "-u", "-c", code)
    assert (job.code, job.stderr.count("x" * 80), "ValueError: the real cause" in job.stderr) == (1, 20_000, True)
    (caveat,) = (caveat for caveat in job.result["caveats"] if caveat["kind"] == "output-lost")
    os.unlink(re.search(r" is in (\S+)\. ", caveat["text"])[1])
