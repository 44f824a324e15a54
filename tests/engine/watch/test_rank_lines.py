import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedbench.engine.telemetry.samples import Death
from feedbench.engine.watch.job_log import JobLog
from feedbench.engine.watch.rank_lines import RankLines

MPICH, OPEN_MPI = "[{}] ", "[1,{}]<stderr>:"


def raising(rank):
    """The writes of an unbuffered Python 3.11."""
    frame = ['  File "a.py", line 7, in <module>\n', *"    ", "y = load(x)", "\n", *"        ^^^^^^^", "\n"]
    return ["Traceback (most recent call last):\n", *frame, "OSError", ": ", f"[Errno 5] I/O error: '/d/{rank}'", "\n"]


def crashing(rank):
    head = ["Fatal Python error: ", "Bus error", "\n\n", "Current thread 0x", "7f", " (most recent call first):\n"]
    return [*head, "  File ", '"', "a.py", '"', ", line ", "7", " in ", f"load_{rank}", "\n"]


def labelled(label, writes, turns):
    """A log of all ranks' writes, which reach the launcher in the order of `turns`."""
    left = [iter(each) for each in writes]
    order = [*turns, *(rank for rank, each in enumerate(writes) for _ in each)]
    pieces = [(rank, piece) for rank in order for piece in next(left[rank], "").splitlines(keepends=True)]
    log = JobLog()
    for line in "".join(label.format(rank) + piece for rank, piece in pieces).splitlines():
        log.add(line, 0)
    return log


@given(st.sampled_from([MPICH, OPEN_MPI]), st.lists(st.integers(0, 2), min_size=40, max_size=120))
def test_stacks_written_in_pieces_at_once_come_out_whole(label, turns):
    log = labelled(label, [raising(0), crashing(1), raising(2)], turns)
    for rank in (0, 2):
        death = log.explain(Death(rank=rank, host="a", pid=1, exit_code=1), 0)
        assert (death.error, death.file) == (f"OSError: [Errno 5] I/O error: '/d/{rank}'", f"/d/{rank}")
    death = log.explain(Death(rank=1, host="a", pid=1), 0)
    assert (death.signal, death.stack.splitlines()[-1].strip()) == (7, 'File "a.py", line 7 in load_1')


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("[1] ValueError: [1] bad batch", "ValueError: bad batch"),
        ("[1]     load(x)[1] ", "    load(x)"),
        ("[1]     y = x[0] + x[1] + 2", "    y = x[0] + x[1] + 2"),
        ("[1]     y = x[0]  # the first", "    y = x[0]  # the first"),
        ("[1] ValueError: shape [0] is not [1] or more", "ValueError: shape [0] is not [1] or more"),
        ("[1] loading[1] Traceback (most recent call last):", "Traceback (most recent call last):"),
        ("[1,1]<stderr>: KeyError: 3", "KeyError: 3"),
        ("[rank1]: KeyError: [0] x", "KeyError: [0] x"),
        (" 1: KeyError", "KeyError"),
    ],
)
def test_labels_go_and_subscripts_stay(line, text):
    assert RankLines().add(line) == [(1, text)]
