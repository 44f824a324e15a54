"""Work a build of the native engine through its successes and failures. Run as a program, under a sanitizer."""

import contextlib
import errno
import mmap
import os
import sys
import threading
from concurrent.futures import Future

LANES, FILES, SIZE = 8, 200, 300_000
SLOT_BYTES, HISTOGRAM_BYTES, READ_BYTES = 16 * 8, 6 * 512 * 8, 4

sys.path.insert(0, sys.argv[1])
import c_reads  # noqa: E402

folder = os.open(sys.argv[1], os.O_RDONLY)
with open(f"{sys.argv[1]}/file", "wb") as file:
    file.write(bytes(SIZE))


def new_engine(fold_bytes, lanes):
    slots = memoryview(bytearray(lanes * SLOT_BYTES))
    buffers = memoryview(mmap.mmap(-1, lanes * 262_144))
    histograms = memoryview(bytearray(HISTOGRAM_BYTES))
    return c_reads.Engine(folder, False, True, 1, fold_bytes, histograms, slots, buffers), slots.cast("q")


def serve(engine, lane, ring, ready, failed):
    if ring:
        # Where io_uring is switched off, this is one more thread.
        with contextlib.suppress(OSError):
            engine.use_ring(True, True)
    ready.release()
    failed.set_result(engine.serve(lane))


def through_the_queue(fold_bytes, ring):
    engine, slots = new_engine(fold_bytes, 1 if ring else LANES)
    ready, failed = threading.Semaphore(0), Future()
    for lane in range(1 if ring else LANES):
        threading.Thread(target=serve, args=(engine, lane, ring, ready, failed), daemon=True).start()
        ready.acquire()
    for done, per_task in enumerate((1, 7, 1000), 1):
        engine.submit([(index, b"file", 0, SIZE * (index % 2)) for index in range(FILES)], per_task)
        engine.wait(done * FILES)
    assert sum(slots[READ_BYTES::16]) == 3 * FILES * SIZE
    engine.submit([(5, b"absent", 0, 0)], 1)
    assert failed.result(60)[:2] == (5, errno.ENOENT)


for fold_bytes in (0, 65_536):
    through_the_queue(fold_bytes, ring=False)
    through_the_queue(fold_bytes, ring=True)
    alone, _ = new_engine(fold_bytes, 1)
    assert alone.read_files([(1, b"file", 0, SIZE), (2, b"file", 10, SIZE + 1)]) == (2, 0, SIZE, SIZE + 1)
    assert alone.read_range(os.open("file", os.O_RDONLY, dir_fd=folder), 5, SIZE) is None
    assert alone.read_range(-1, 0, 1)[1] == errno.EBADF
    for bad in ([(1, b"file", 0, 0), "no entry"], [(1, "text", 0, 0)]):
        with contextlib.suppress(TypeError):
            alone.submit(bad, 1)
            sys.exit("a bad entry was taken")
    # It is freed with tasks still waiting.
    alone.submit([(1, b"file", 0, 0)] * 3, 1)
    del alone
print("done")
