"""The native engine and Python make the same requests, with the same bytes. The sanitizers run these tests too."""

import contextlib
import os
import threading
import time
import zlib

import pytest
from support.waiting import wait_for

from feedbench.engine.io import HAS_C_ENGINE, engines
from feedbench.engine.io import pattern as patterns
from feedbench.engine.io.pattern import Names, Pattern
from feedbench.engine.io.problems import FileProblem
from feedbench.engine.io.repeater import Repeater
from feedbench.engine.io.session import Session
from feedbench.engine.io.volumes import volume_of
from feedbench.engine.storage.base import Caller
from feedbench.engine.storage.target import Target
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.counter_page import READ_BYTES, WRITTEN_BYTES, CounterPage
from feedbench.workloads import pages
from feedbench.workloads.keys import key

STRIPE, STRIPES, LANES = 65_536, 40, 4
LAYOUT = Pattern(patterns.WRITING, STRIPE, last_turn=STRIPES, salt=7)


@pytest.fixture(params=["python", "threads"])
def engine(request, needs):
    needs(HAS_C_ENGINE or request.param == "python", "an installation that had a C compiler")
    return request.param


def repeater_in(folder, engine, direct=False, ranks_here=1):
    (folder / "data").mkdir(parents=True)
    target, page = Target(folder=str(folder), evicts=not direct, direct=direct), CounterPage(counter_page.create())
    caller = Caller(ranks_here=ranks_here, page=page)
    session = Session(target, caller, target.folder, "f{}".format, contextlib.nullcontext, engine)
    (volume := volume_of(session, 0, STRIPE, STRIPES)).open()
    return Repeater(session, volume, LANES, LANES * STRIPE), page


def test_what_either_writes_is_what_python_checks_and_neither_compresses_nor_repeats(tmp_path, engine):
    repeater, page = repeater_in(tmp_path, engine)
    assert repeater.run(LAYOUT, LANES) == STRIPES
    repeater.in_lanes(1, STRIPE, lambda lane: [lane.read(nth * STRIPE, version=7 + nth) for nth in range(STRIPES)])
    assert (page.total(WRITTEN_BYTES), page.total(READ_BYTES)) == (STRIPE * STRIPES,) * 2
    data = b"".join(file.read_bytes() for file in (tmp_path / "data").iterdir())
    blocks = {data[at : at + pages.PAGE_BYTES] for at in range(0, len(data), pages.PAGE_BYTES)}
    assert (len(blocks) * pages.PAGE_BYTES, len(zlib.compress(data)) > len(data)) == (STRIPE * STRIPES, True)
    with pytest.raises(FileProblem, match="f1 is damaged: the bytes at offset 65,536"):
        repeater.in_lanes(1, STRIPE, lambda lane: lane.read(33 * STRIPE, version=0))


def test_shuffled_writes_land_in_the_same_places(tmp_path, engine):
    written = []
    for name in ("python", engine):
        repeater, _ = repeater_in(folder := tmp_path / str(len(written)), name)
        repeater.run(LAYOUT, LANES)
        repeater.run(Pattern(patterns.WRITING, 8192, 2, 160, shuffled=True, last_turn=50, salt=99), 1)
        written.append({file.name: file.read_bytes() for file in (folder / "data").iterdir()})
    assert written[0] == written[1]


def test_each_empty_file_is_made_once_and_counted(tmp_path, engine):
    (repeater, page), names = repeater_in(tmp_path, engine), Names(b"d", b"0-", 2)
    for folder in ("d0", "d1"):
        (tmp_path / folder).mkdir()
    repeater.run(Pattern(patterns.CREATING, last_turn=9, names=names), LANES)
    assert sorted(os.fsencode(path.relative_to(tmp_path)) for path in tmp_path.glob("d?/*")) == sorted(
        map(names.file, range(9))
    )
    for operation in (patterns.STATTING, patterns.ASKING_SERVER, patterns.DELETING):
        repeater.run(Pattern(operation, last_turn=9, names=names), LANES)
    assert (sum(page.requests), list(tmp_path.glob("d?/*"))) == (36, [])
    with pytest.raises(FileProblem, match="No such file"):
        repeater.run(Pattern(patterns.STATTING, last_turn=1, names=names), LANES)


def test_a_short_file_is_named(tmp_path, engine):
    repeater, _ = repeater_in(tmp_path, engine)
    repeater.run(LAYOUT, LANES)
    os.truncate(tmp_path / "data/0-5", 100)
    with pytest.raises(FileProblem, match="f5 is short"):
        repeater.run(Pattern(patterns.READING, STRIPE, places=STRIPES), LANES)


def test_rings_make_the_reads_that_threads_make_and_name_a_short_file(tmp_path):
    if obstacle := engines.obstacle(Target(folder=str(tmp_path)), "io_uring"):
        pytest.skip(obstacle)
    reads, last_pages = Pattern(patterns.READING, 4096, places=640, shuffled=True, salt=3), []
    for engine in ("threads", "io_uring"):
        repeater, page = repeater_in(tmp_path / engine, engine, direct=True, ranks_here=os.cpu_count())
        repeater.run(LAYOUT, LANES)
        assert repeater.run(reads._replace(last_turn=500), LANES) == 500
        assert (page.total(READ_BYTES), page.total(counter_page.SINCE)) == (500 * 4096, 0)
        assert bool(page.words[counter_page.ENGINE_BITS] & 1) == (engine == "io_uring")
        repeater.run(reads._replace(last_turn=1), LANES)
        last_pages.append({bytes(repeater._buffers[at * 4096 :][:4096]) for at in range(LANES)})
        os.truncate(tmp_path / engine / "data/0-5", 100)
        with pytest.raises(FileProblem, match="f5 is short"):
            repeater.run(reads._replace(last_turn=patterns.NEVER), LANES)
    place, wanted = key(3) % 640, bytearray(4096)
    pages.fill(memoryview(wanted), 7 + place * 4096 // STRIPE, place * 4096)
    assert [bytes(wanted) in each for each in last_pages] == [True, True]


def test_a_late_request_counts_from_when_it_was_due(tmp_path, engine):
    repeater, page = repeater_in(tmp_path, engine)
    repeater.run(LAYOUT, LANES)
    before, due_ns = page.total(counter_page.REQUEST_NS), time.monotonic_ns() - 10**9
    repeater.run(Pattern(patterns.READING, 4096, places=9, last_turn=5, first_due_ns=due_ns, every_ns=1), LANES)
    assert page.total(counter_page.REQUEST_NS) - before > 4.9e9


def test_a_stop_ends_lanes_that_work_or_wait(tmp_path, engine):
    repeater, page = repeater_in(tmp_path, engine)
    repeater.run(LAYOUT, LANES)
    hourly = Pattern(patterns.READING, 4096, places=9, first_due_ns=time.monotonic_ns(), every_ns=3600 * 10**9)
    (thread := threading.Thread(target=repeater.run, args=(hourly, 1))).start()
    wait_for(lambda: page.total(READ_BYTES), "the first read")
    repeater.stop()
    thread.join(60)
    assert not thread.is_alive()
