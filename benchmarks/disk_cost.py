"""What reads and writes on a disk cost the client, beside fio."""

import os
import shutil
from collections import defaultdict
from statistics import median

import fio
from cpu_cost import against, medians, training

FILES, IN_FLIGHT = 9600, 192
FIO_ENGINES = {
    "io_uring": "ioengine=io_uring",
    "with fixed buffers": "ioengine=io_uring fixedbufs",
    "libaio": "ioengine=libaio",
}
TARGETS = {"threads": 1.2, "io_uring": 0.7}
# llama3-8b, cut down to 1.2 GB a rank.
SMALL_MODEL = "-p model.num_layers=2 model.transformer.vocab_size=32000 checkpoint.time_between_checkpoints=0"
CHECKPOINT_BYTES = 1168 << 20


def fio_costs(table, what, costs, names):
    table.row(what, ", ".join(f"{name} {costs[name]:.3f}" for name in names))
    return min(costs[name] for name in names)


def direct_reads(table, cli, data):
    def by_fio(engine):
        options = f"{engine} direct=1 iodepth={IN_FLIGHT} openfiles={2 * IN_FLIGHT}"
        train = data / "retinanet/train"
        return lambda loops, wrapper: fio.read(train, 1, f"{options} loops={loops}", 4096, wrapper)["io_bytes"]

    ours = {f"our {engine}": training(cli, data, f"--o-direct --io-engine {engine}") for engine in TARGETS}
    costs = medians({name: by_fio(engine) for name, engine in FIO_ENGINES.items()} | ours)
    best = fio_costs(table, "Direct reads, CPU-s per GB, fio", costs, FIO_ENGINES)
    for engine, most in TARGETS.items():
        against(table, f"  feedbench, {engine}", costs[f"our {engine}"], best, "fio's best,", most)


def cold_reads(table, cli, data):
    """retinanet's 8 readers beside 8 jobs. Each evicts a file and then reads it."""
    rates = defaultdict(list)

    def by_fio(loops, wrapper):
        done = fio.read(data / "retinanet/train", 8, f"openfiles=1 invalidate=1 loops={loops}", wrapper=wrapper)
        rates["fio"].append(done["bw_bytes"])
        return done["io_bytes"]

    costs = medians({"fio": by_fio, "ours": training(cli, data, rates=rates["ours"])})
    against(table, "Cold buffered reads, CPU-s per GB", costs["ours"], costs["fio"], "fio's", 1)
    fio.against(table, "  their rate", [(median(rates["ours"]), median(rates["fio"]))], 0.95)


def direct_writes(table, cli, scratch):
    def by_fio(options):
        def work(files, wrapper):
            return fio.write(scratch / "fio", files, CHECKPOINT_BYTES, f"bs=4m direct=1 {options}", wrapper)["io_bytes"]

        return work

    def ours(count, wrapper):
        line = f"checkpointing run -m llama3-8b -np 1 -ncw {count} -ncr 0 --o-direct {SMALL_MODEL} -cf"
        job = cli.start(line, scratch / "ours", wrapper=wrapper).finish()
        shutil.rmtree(scratch / "ours")
        # Freed blocks are discarded at the next commit, which would otherwise be the next run's to wait for.
        os.sync()
        return job.metrics["written_bytes"]

    engines = {"psync": "ioengine=psync"} | {name: f"{engine} iodepth=4" for name, engine in FIO_ENGINES.items()}
    works = {name: by_fio(f"{engine} end_fsync=1") for name, engine in engines.items()}
    costs = medians(works | {"refilled": by_fio("refill_buffers end_fsync=1"), "ours": ours}, long=3)
    best = fio_costs(table, "Direct writes, CPU-s per GB, fio", costs, engines)
    against(table, "  feedbench's checkpoints", costs["ours"], best, "fio's best,", 1)
    against(table, "  beside fio with new bytes too (refill_buffers)", costs["ours"], costs["refilled"], "its")
