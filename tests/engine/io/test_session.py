"""Every engine reads and writes the same bytes, names the same faults, and stops. The sanitizers run these too."""

import contextlib
import errno
import os
import resource
import threading
from concurrent.futures import Future
from itertools import pairwise
from random import Random

import pytest
from support.waiting import wait_for

from feedbench.engine.io import engines
from feedbench.engine.io.problems import FileProblem, Stopped
from feedbench.engine.io.session import Session
from feedbench.engine.io.writer import Writing, headed
from feedbench.engine.storage.base import Caller
from feedbench.engine.storage.target import Target
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.counter_page import READ_BYTES, WRITTEN_BYTES, CounterPage
from feedbench.workloads import stamps
from feedbench.workloads.content import Content
from feedbench.workloads.formats.base import noise
from feedbench.workloads.units import MIB

SIZE, REQUEST, LANES = 700_000, 262_144, 8
# As real runs have them: cold and scattered, with whole buffers, and direct.
ACCESS = {"evict": {"evicts": True}, "whole": {"scatters": False}, "direct": {"direct": True}}


@pytest.fixture(params=[(engine, way) for engine in ("python", *engines.NATIVE) for way in ACCESS], ids="-".join)
def session(request, tmp_path):
    engine, way = request.param
    (tmp_path / "file").write_bytes(os.urandom(SIZE))
    target, failed = Target(folder=str(tmp_path), file_system="ext4", **ACCESS[way]), Future()
    if engine != "python" and (obstacle := engines.obstacle(target, engine)):
        pytest.skip(obstacle)

    @contextlib.contextmanager
    def guard():
        try:
            yield
        except FileProblem as problem:
            failed.set_result(problem)

    made = Session(target, Caller(page=CounterPage(counter_page.create())), target.folder, "f{}".format, guard, engine)
    made.failed = failed
    return made


def queue_of(session):
    return session.file_queue(LANES, REQUEST, SIZE, SIZE, None)


def calls_of(session):
    return [sum(session.page.histograms[512 * each :][:512]) for each in counter_page.OPERATIONS]


def open_files():
    """Count those of the tests' file that are open."""
    with os.scandir("/proc/self/fd") as links:
        return sum(os.path.realpath(link).endswith("/file") for link in links)


def test_a_queue_reads_every_byte_once_and_counts_each_call(session):
    queue = queue_of(session)
    for done, per_task in enumerate((1, 7, 1000), 1):
        queue.submit([(number, b"file", 0, SIZE * (number % 2)) for number in range(20)], per_task)
        queue.wait(done * 20)
    queue.stop()
    calls = calls_of(session)
    assert (session.page.total(READ_BYTES), calls, open_files()) == (60 * SIZE, [60, 180, 0, 0, 60, 0], 0)


@pytest.mark.parametrize(
    ("entry", "words"), [((5, b"absent", 0, 0), "f5 is missing"), ((6, b"file", 0, SIZE + 1), "f6 is short")]
)
def test_a_bad_file_is_named(session, entry, words):
    (queue := queue_of(session)).submit([entry])
    assert str(session.failed.result(60)).startswith(words)
    queue.stop()
    with pytest.raises(FileProblem, match=words):
        session.reader(REQUEST).read_files([entry])


def test_a_stop_ends_a_busy_queue_and_leaves_no_thread_or_file(session):
    threads, queue = threading.active_count(), queue_of(session)
    queue.submit([(number, b"file", 0, SIZE) for number in range(100_000)], 10)
    wait_for(lambda: session.page.total(READ_BYTES), "the first read")
    session.stop()
    queue.stop()
    queue.wait(100_000)
    assert session.page.total(READ_BYTES) < 100_000 * SIZE
    assert (threading.active_count(), open_files(), session.failed.done()) == (threads, 0, False)


def test_a_reader_and_a_writer_stop_and_resume(session, tmp_path):
    reader, writer = session.reader(REQUEST), session.writer(Writing(1, REQUEST, syncs=True, all_or_nothing=True))
    reader.claim()
    fd = reader.open(b"file")
    session.stop()
    with pytest.raises(Stopped):
        reader.read(fd, 0, SIZE, SIZE)
    with pytest.raises(Stopped):
        writer.write(b"new", SIZE, 0, headed(b"", SIZE))
    assert (session.page.total(READ_BYTES), session.page.total(WRITTEN_BYTES)) == (0, REQUEST)
    assert not (tmp_path / "new").exists()
    session.resume()
    reader.read(fd, 8192, SIZE, SIZE)
    reader.close(fd)
    writer.write(b"new", SIZE, 0, headed(b"", SIZE))
    assert (session.page.total(READ_BYTES), session.size(b"new")) == (SIZE - 8192, SIZE)
    with pytest.raises(OSError, match=os.strerror(errno.EEXIST)):
        writer.write(b"file", 1, 0, headed(b"", 1))
    assert session.size(b"file") == SIZE


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("request_bytes", [REQUEST, 3 * MIB])
def test_a_writer_makes_the_reference_bytes_in_whole_requests(session, tmp_path, streams, request_bytes):
    """Stored datasets are verified against `Content`, and stored checkpoints against its stamps."""
    writer, chance, requests = session.writer(Writing(2**70 + 5, request_bytes, streams=streams)), Random(1), 0
    threads = len(os.listdir("/proc/self/task"))
    for size in (1, 31, 32, 4096, request_bytes, request_bytes + 1, 2 * request_bytes, 7 * MIB + 21):
        cuts = sorted({0, size, *(chance.randrange(size) for _ in range(9))})

        def lay(out, cuts=cuts):
            for nth, (start, stop) in enumerate(pairwise(cuts)):
                if nth % 3 == 1:
                    out.put(Random(nth).randbytes(stop - start))
                elif nth % 3:
                    for piece in noise(out, stop - start):
                        piece[:1] = b"!"
                else:
                    out.skip(stop - start)

        expected, content, stamp = bytearray(), Content(2**70 + 5, request_bytes), stamps.of_file(streams * 7, "a")
        content.begin(2**64 - size, size, expected.extend, stamp)
        lay(content)
        assert writer.write(b"%d" % size, size, 2**64 - size, lay, stamp) == content.end() == size
        assert (tmp_path / str(size)).read_bytes() == expected
        requests += -(-size // request_bytes)
    assert (calls_of(session), session.page.total(WRITTEN_BYTES) > 7 * MIB) == ([8, 0, requests, 0, 8, 0], True)
    wait_for(lambda: len(os.listdir("/proc/self/task")) <= threads + 1, "the fillers to end")


def test_a_write_that_fails_is_not_counted_and_leaves_nothing(session, tmp_path):
    writer = session.writer(Writing(1, REQUEST, streams=True, reserves=True, all_or_nothing=True))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * REQUEST, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            writer.write(b"new", MIB, 0, headed(b"", MIB))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (session.page.total(WRITTEN_BYTES), (tmp_path / "new").exists()) == (2 * REQUEST, False)


def test_the_native_engine_refuses_bad_requests(session):
    if session.engine in engines.NATIVE:
        queue = queue_of(session)
        for bad in ([(1, b"file", 0, 0), "no entry"], [(1, "text", 0, 0)]):
            with pytest.raises(TypeError):
                queue.submit(bad)
        queue.stop()
    with pytest.raises(OSError, match=os.strerror(errno.EBADF)):
        session.reader(REQUEST).read(-1, 0, 1, 1)
