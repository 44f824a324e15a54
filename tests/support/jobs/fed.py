"""A loop that prints its steps, and does one thing in each: fed.py WAY WHERE [STEPS]"""

import http.client
import mmap
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

way, where = sys.argv[1:3]
pool = ThreadPoolExecutor(1)


@cache
def connection():
    return http.client.HTTPConnection(urlsplit(where).netloc)


def request(_):
    connection().request("GET", urlsplit(where).path)
    connection().getresponse().read()


def request_in_a_thread(step):
    pool.submit(request, step).result()


def curl(_):
    subprocess.run(["curl", "--silent", "--noproxy", "*", where], stdout=subprocess.PIPE, check=True)


def chatter():
    while True:
        print(f"temperature {time.monotonic()}")
        time.sleep(0.2)


@cache
def opened():
    return os.open(where, os.O_RDONLY)


def read_beside_a_logger(step):
    if step == 1:
        pool.submit(chatter)
    os.posix_fadvise(opened(), 0, 0, os.POSIX_FADV_DONTNEED)
    os.pread(opened(), 1 << 20, 0)


def mapped(_):
    os.posix_fadvise(opened(), 0, 0, os.POSIX_FADV_DONTNEED)
    with mmap.mmap(opened(), 0, prot=mmap.PROT_READ) as pages:
        pages.read()


def lock(_):
    threading.Event().wait(0.25)


def save(step):
    if step % 50:
        return
    try:
        with Path(where, f"{step}.pt").open("wb", buffering=0) as file:
            for _ in range(20):
                file.write(bytes(1_000_000))
                time.sleep(0.04)
    except OSError as error:
        raise RuntimeError("unexpected position in the archive") from error


def pipe_beside_a_log(_):
    with open(where, "a") as log, open(os.devnull, "wb") as pipe:
        print("a line", file=log, flush=True)
        pipe.write(bytes(2_000_000))
        time.sleep(0.1)


def request_then_fork(step):
    if step == 1:
        request(step)
    if step == 40 and not os.fork():
        time.sleep(2.5)
        os._exit(0)


def fail(step):
    if step == 50:
        raise ValueError("a bad batch")


def hang_and_chatter(step):
    if step == 50:
        pool.submit(chatter)
        time.sleep(1000)


for step in range(1, int(sys.argv[3] if sys.argv[3:] else 10**6) + 1):
    globals()[way](step)
    time.sleep(0.05)
    print(f"step {step}")
