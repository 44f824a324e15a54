"""`feedbench qualify`, with five minutes each, on two stores whose limits are known. Exits with 1 if it is wrong.

It needs root and FUSE.
"""

import argparse
import sys
import time

from harness import Table, workspace
from support.storage import Storage

# One b200 of retinanet meets its AU target at 85% of 24 files in 47.55 ms.
FILE_BYTES = 322_957
NEEDED_FILES_PER_S = 0.85 * 24 / 0.04755
BUDGET_S = 300
# Each store's options, its limit, and the files that it can serve in a second.
STORES = {
    "a pipe of 500 MB/s": ({"bandwidth": 500e6}, "storage-bandwidth", 500e6 / FILE_BYTES),
    "opens of 0.8 ms, one at a time": ({"latency": 0.0008, "one_at_a_time": True}, "slow-opens", 1 / 0.0008),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tmpfs", default="/dev/shm", help="needs 3 GB free (default: %(default)s)")
    args, table = parser.parse_args(), Table()
    for name, (built, limit, files_per_s) in STORES.items():
        with workspace(args.tmpfs) as (cli, scratch):
            (source := scratch / "source").mkdir()
            storage, started = Storage(source, scratch, writable=True, **built), time.monotonic()
            try:
                result = cli.run(f"qualify --time-budget {BUDGET_S} --max-size 2G -dd", storage.path).result
            finally:
                storage.close()
            took_s, named = time.monotonic() - started, result["conclusion"]["limit"]
            table.row(name, f"{named}, in {took_s:.0f} s", limit, named == limit and took_s <= BUDGET_S)
            found, fed = result["metrics"]["max_accelerators"]["retinanet"], int(files_per_s / NEEDED_FILES_PER_S)
            peak = result["metrics"]["read_bytes_per_s"] / FILE_BYTES / files_per_s
            measured = f"{found} accelerators; a peak of {peak:.0%} of the limit"
            table.row("  retinanet", measured, f"{fed}, within 15%", abs((found or 0) / fed - 1) <= 0.15)
    sys.exit(bool(table.missed))


if __name__ == "__main__":
    main()
