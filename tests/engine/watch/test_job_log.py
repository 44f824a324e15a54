import pytest

from feedbench.engine.telemetry.samples import Death, Logged
from feedbench.engine.watch.job_log import JobLog

STAMP = "[OUTPUT] 2026-01-02T03:04:05.000006 "


def log_of(*lines):
    log = JobLog()
    for line in lines:
        log.add(line, 0)
    return log


def test_dlios_progress():
    log = log_of(
        STAMP + "Starting epoch 1: 50 steps expected",
        STAMP + "Epoch 1 - Block 1 [Training] Accelerator Utilization [AU] (%): 98.8312",
        STAMP + "Ending epoch 1 - 50 steps completed in 15.93 s",
        STAMP + "Starting epoch 2: 50 steps expected",
        STAMP + "Rank 1 step 7 processed 7 samples in 0.3s)",
    )
    assert (log.progress(), log.steps.rank_steps) == (Logged(2, 57, 100, 98.8312, counter=1), {1: 57})
    log.add("[METRIC] Training Throughput (samples/second): 45.8026 (0.0219)", 0)
    assert log.samples_per_s == 45.8026


def test_launchers_reports_serve_where_the_kernel_tells_no_exit_code():
    line = "mpirun noticed that process rank 3 with PID 0 on node a exited on signal 9 (Killed)."
    assert log_of(line).reported_death == (3, -9)
    assert log_of("E0102 failed (exitcode: -11) local_rank: 1 (pid: 7) of binary: python").reported_death == (1, -11)
    log = log_of("Fatal Python error: Segmentation fault", "", "Current thread 0x1:", '  File "a.py", line 1 in f')
    death = log.explain(Death(rank=0, host="a", pid=1), 0)
    assert (death.signal, death.stack.splitlines()[-1]) == (11, '  File "a.py", line 1 in f')


def test_interleaved_tracebacks_go_to_their_own_ranks():
    head = "Traceback (most recent call last):"
    log = log_of(
        f"[rank0]: {head}", f"[rank1]: {head}", "[rank1]: OSError: [Errno 5] I/O error: '/d/f'", "[rank0]: KeyError"
    )
    death = log.explain(Death(rank=1, host="a", pid=1, exit_code=1), 0)
    assert (death.errno, death.file) == (5, "/d/f")


def test_a_loader_workers_own_exception_replaces_torchs_wrapper():
    lines = [
        "Traceback (most recent call last):",
        '  File "train.py", line 9, in <module>',
        "OSError: Caught OSError in DataLoader worker process 0.",
        "Original Traceback (most recent call last):",
        '  File "data.py", line 4, in __getitem__',
        "OSError: [Errno 5] Input/output error: '/d/7.jpeg'",
    ]
    log = log_of(
        "Epoch 0:  4%|#  | 4/99 [00:01<00:09]" + "\n".join(f"[rank1]: {line}" for line in lines[:1]),
        *(f"[rank1]: {line}" for line in lines[1:]),
    )
    death = log.explain(Death(rank=1, host="a", pid=1, exit_code=1), 0)
    assert (death.errno, death.file, "data.py" in death.stack, "Caught" in death.error) == (5, "/d/7.jpeg", True, False)


def test_a_rank_that_only_lost_its_peer_did_not_bring_the_job_down():
    head = "Traceback (most recent call last):"
    log = log_of(f"[rank0]: {head}", "[rank0]: RuntimeError: [pair.cc:534] Connection closed by peer [127.0.0.1]:9")
    assert log.aborting_rank(0) is None
    for line in ("-- Process 1 terminated with the following error:", head, "ValueError: bad batch"):
        log.add(line, 0)
    assert log.aborting_rank(0) == 1


def test_a_clock_that_ticks_in_a_line_is_no_news():
    log = log_of("12:00:01 waiting for the lock", "12:00:02 waiting for the lock")
    for clock in ("0:00:03", "0:00:04"):
        log.add_status([f"Epoch 0/1 ━━━╸━━━ 12/80 {clock} • 0:00:09 9.10it/s"])
    assert (log.news, log.repeating) == (2, True)


def test_an_error_is_found_behind_a_launchers_label_and_torchs():
    lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "KeyError: 'x'"]
    log = log_of(*(f"[default1]:[rank9]: {line}" for line in lines))
    assert log.explain(Death(rank=9, host="a", pid=1, exit_code=1), 0).error == "KeyError: 'x'"


def test_a_launchers_own_traceback_does_not_hide_its_childs():
    head = "Traceback (most recent call last):"
    log = log_of(head, "KeyError: 'x'", head, "subprocess.CalledProcessError: Command 'train' returned 1.")
    assert log.explain(Death(rank=0, host="a", pid=1, exit_code=1), 0).error == "KeyError: 'x'"


def test_torchruns_report_gives_the_rank_in_the_whole_job():
    log = log_of("failed (exitcode: -9) local_rank: 1 (pid: 7) of binary: python", "  rank      : 9 (local_rank: 1)")
    assert log.reported_death == (9, -9)


@pytest.mark.parametrize(("later", "error"), [([], "KeyError: 'x'"), (["step 3/9"], None)])
def test_an_error_long_before_the_exit_counts_unless_the_job_stepped_on(later, error):
    log = log_of("step 1/9", "step 2/9", "Traceback (most recent call last):", "KeyError: 'x'")
    for line in later:
        log.add(line, 10)
    assert log.explain(Death(rank=0, host="a", pid=1, exit_code=1), 40).error == error


def test_a_restart_from_a_checkpoint_does_not_add_its_steps_again():
    log = log_of("step 59/100", "step 60/100", "Traceback (most recent call last):", "KeyError", "step 11/100")
    assert (log.progress().step, log.progress().steps) == (11, 100)


def test_an_exception_that_the_job_outlived_does_not_make_a_restart_of_its_next_epoch():
    steps = (f"step {step}/100" for step in (60, 70, 80, 90, 10))
    assert log_of("Traceback (most recent call last):", "KeyError", *steps).progress().step == 110


def test_only_an_exception_just_before_an_exit_is_taken_for_its_cause():
    raised = ["Traceback (most recent call last):", "KeyError"]
    assert [log_of(*raised).ends_in_an_error(at) for at in (-600, 1, 600)] == [False, True, False]
    assert not log_of("Exception ignored in: <function Loader.__del__>", *raised).ends_in_an_error(1)
