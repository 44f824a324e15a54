import os
import re

import pytest

from feedbench.workloads import stamps
from feedbench.workloads.errors import Damaged

RUN, OTHER_RUN, SIZE = stamps.run_number(1), stamps.run_number(2), 300_001


def written(run=RUN, name="step1/a.pt"):
    stamps.put(memoryview(data := bytearray(os.urandom(SIZE))), stamps.of_file(run, name), 0)
    return data


def judged(data, expected=None, piece=70_001):
    whole = stamps.Seen("step1/a.pt")
    for start in range(0, SIZE, piece):
        (part := stamps.Seen("step1/a.pt")).add(memoryview(data)[start : start + piece], start)
        whole.merge(part)
    return whole.run(expected)


def test_whole_files_and_files_with_no_stamps():
    assert [judged(data) for data in (written(), bytearray(os.urandom(SIZE)), bytearray(SIZE))] == [RUN, None, None]


@pytest.mark.parametrize("expected", [None, RUN])
@pytest.mark.parametrize("at", [0, 8192, 294_912])
@pytest.mark.parametrize(
    "wrong",
    [
        pytest.param(lambda at: bytes(4096), id="zeros"),
        pytest.param(lambda at: written(OTHER_RUN)[at : at + 4096], id="an earlier run's"),
        pytest.param(lambda at: written(name="step2/a.pt")[at : at + 4096], id="another file's"),
        pytest.param(lambda at: written()[4096:8192], id="another offset's"),
    ],
)
def test_one_wrong_block_is_named_by_its_offset(wrong, at, expected):
    data = written()
    data[at : at + 4096] = wrong(at)
    with pytest.raises(Damaged, match=re.escape(f"offset {at:,} ")):
        judged(data, expected)


@pytest.mark.parametrize(
    ("data", "expected"),
    [(written(name="step2/a.pt"), None), (written(OTHER_RUN), RUN), (bytearray(SIZE), RUN)],
    ids=range(3),
)
def test_a_file_that_is_wrong_from_its_start(data, expected):
    with pytest.raises(Damaged, match="offset 0 "):
        judged(data, expected)


def test_stored_checkpoints_keep_their_stamps():
    stamps.put(memoryview(data := bytearray(32)), stamps.of_file(RUN, "step1/a.pt"), 4096)
    assert data[16:].hex() == "cb50c9192a92e62702f986e2fd67e90b"
