"""The options that only the KV cache jobs have. They are a part of `RunOptions`, and have upstream's names."""

from pathlib import Path
from typing import Annotated

from msgspec import Struct

from feedbench.engine.options import values
from feedbench.engine.options.option import Option
from feedbench.workloads.kvcache.settings import GenerationMode


class KvOptions(Struct, frozen=True, kw_only=True):
    kv_folder: Annotated[
        str | None,
        Option(
            "kv",
            "where the cache goes: a folder on the storage under test, or s3://BUCKET/PREFIX",
            values.location,
            metavar="DIR",
            name="cache-dir",
        ),
    ] = None
    npernode: Annotated[
        int | None,
        Option(
            "kv",
            "ranks on each host (default: 1)",
            values.count,
            aliases=("--num-processes-per-client",),
            metavar="N",
            saved=False,
        ),
    ] = None
    tensor_parallel: Annotated[
        int, Option("kv", "divide each entry by this many GPUs (default: 1)", values.count, metavar="N")
    ] = 1

    option: Annotated[
        str | None, Option("kv-run", "make only this one of the CLOSED options", choices=("1", "2", "3"))
    ] = None
    num_users: Annotated[
        int | None,
        Option("kv-run", "the users of each rank (default: 100)", values.count, aliases=("-nu",), metavar="N"),
    ] = None
    cpu_mem_gb: Annotated[
        int | None,
        Option(
            "kv-run",
            "each rank's RAM tier, which is counted and not filled (default: 0)",
            values.tier_size,
            metavar="GIB",
            show=values.show_gib,
        ),
    ] = None
    storage_capacity_gb: Annotated[
        int | None,
        Option(
            "kv-run",
            "each rank's storage tier (default: its share of 100GiB, or of half the free space)",
            values.tier_size,
            metavar="GIB",
            show=values.show_gib,
        ),
    ] = None
    max_concurrent_allocs: Annotated[
        int | None,
        Option("kv-run", "how many workers may write at once; 0 is all (default: 16)", values.whole, metavar="N"),
    ] = None
    generation_mode: Annotated[
        GenerationMode,
        Option(
            "kv-run", "sleep 0, 2 or 30 ms for each output token (default: none)", choices=("none", "fast", "realistic")
        ),
    ] = "none"
    trials: Annotated[
        int | None,
        Option("kv-run", "trials of each option (default: 3, or 1 of your own setting)", values.count, metavar="N"),
    ] = None
    seed: Annotated[
        int, Option("kv-run", "decides the users, with the rank added (default: 42)", values.whole, metavar="N")
    ] = 42
    inter_option_delay: Annotated[
        float,
        Option("kv-run", "the wait between options, under --closed (default: 90)", values.seconds, metavar="SECONDS"),
    ] = 90
    disable_multi_turn: Annotated[bool, Option("kv-run", "look up no earlier turns", shape="switch")] = False
    disable_prefix_caching: Annotated[bool, Option("kv-run", "look up no prefixes", shape="switch")] = False
    enable_rag: Annotated[bool, Option("kv-run", "also store documents, and read chunks of them", shape="switch")] = (
        False
    )
    rag_num_docs: Annotated[int, Option("kv-run", "how many documents (default: 10)", values.count, metavar="N")] = 10
    bandwidth: Annotated[
        int,
        Option(
            "kv-size",
            "what one rank's reads and writes get together (default: 16GiB/s)",
            values.rate,
            metavar="RATE",
            saved=False,
        ),
    ] = 16 << 30

    trace: Path | None = None
    kv_size: Annotated[
        int | None,
        Option(
            "kv-replay",
            "each rank's block store, such as 500GB (default: its share of 100GiB, or of half the free space)",
            values.size,
            metavar="SIZE",
            saved=False,
            name="cache-size",
        ),
    ] = None
    speed: Annotated[
        float,
        Option(
            "kv-replay",
            "this many times the trace's pace; 0 is as fast as possible (default: 1)",
            values.amount,
            metavar="FACTOR",
            saved=False,
        ),
    ] = 1
