"""A data sheet's 4 KiB random reads and file creates, which `qualify` reports, beside fio's."""

import fio

ROUNDS, DEPTH, FILES_A_JOB = 3, 32, 10_000
RANDOM_READS = "rw=randread bs=4k direct=1 time_based runtime=3"
# As many requests in flight either way.
FIO_ENGINES = (
    f"ioengine=psync numjobs={fio.CORES * DEPTH} size=16m",
    f"ioengine=io_uring numjobs={fio.CORES} iodepth={DEPTH} size=512m",
)
CREATES = f"ioengine=filecreate numjobs={fio.CORES} nrfiles={FILES_A_JOB} filesize=4k openfiles=1 fallocate=none"


def run(table, cli, scratch):
    reads, creates = [], []
    for _ in range(ROUNDS):
        points = f"random-read:4K,depth={DEPTH},long files"
        job = cli.run(f"datasheet run -np {fio.CORES} --max-size 2G --point {points} -dd", scratch)
        ours = {each["operation"]: each["per_s"] for each in job.metrics["points"]}
        best = max(fio.run(scratch / "fio", "read", f"{RANDOM_READS} {engine}")["iops"] for engine in FIO_ENGINES)
        reads.append((ours["random-read"], best))
        creates.append(
            (
                ours["create"],
                fio.run(scratch / "fio", "read", f"{CREATES} create_on_open=1 file_service_type=sequential")["iops"],
            )
        )
    fio.against(table, "4 KiB random reads on disk, direct", reads, 0.9)
    fio.against(table, "File creates on disk", creates, 0.9)
