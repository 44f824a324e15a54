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
    assert (log.progress(), log.rank_steps) == (Logged(2, 57, 100, 98.8312), {1: 57})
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
