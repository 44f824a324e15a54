from hypothesis import given
from hypothesis import strategies as st
from support.recordings import plan_for, record, ticks

from feedbench.app.console.history import Timeline, columns
from feedbench.engine.records.progress import ProgressTracker
from feedbench.engine.records.replay import Replay


@given(st.integers(100, 5000), st.integers(10, 200), st.floats(0, 1, exclude_max=True))
def test_one_second_of_nothing_shows_at_any_width(seconds, width, where):
    values = [5.0] * seconds
    values[int(where * seconds)] = 0
    drawn = columns(values, width)
    assert len(drawn) <= width
    assert min(least for least, _ in drawn) == 0


def test_drift_leaves_no_gap_and_silence_does():
    plan, timeline = plan_for(1, 1), Timeline()
    totals = ProgressTracker(plan).add(next(ticks(plan, 1)), []).totals
    for elapsed_s in (0.98, 1.99, 3.01, 7.0):
        timeline.add(elapsed_s, "training", totals)
    assert [column is None for column in columns(timeline.between("rate", 0, 7), 8)] == [0, 0, 0, 0, 1, 1, 1, 0]


def test_a_thinned_journal_keeps_a_stall_of_two_seconds(tmp_path):
    replay = Replay(record(tmp_path, 2048, 30, hosts=16, stall=range(20, 22)))
    assert len(replay.journal.ticks) < 10
    seen = replay.update(replay.position(20)).snapshot
    assert (seen.totals.read_bytes_per_s, seen.ranks[3].state, seen.ranks[0].read_bytes_per_s) == (0, "stopped", 0)


def test_a_run_that_was_killed_before_its_first_tick_still_reports(cli, tmp_path):
    run = record(tmp_path, 1, 1)
    run.result_file.unlink()
    run.journal_file.write_bytes(run.journal_file.read_bytes()[:20])
    assert cli.run("report", run.path, "--csv", tmp_path / "r.csv", "--html", tmp_path / "r.html").code == 0
    assert len((tmp_path / "r.csv").read_text().splitlines()) == 1
