"""The options of the KV cache benchmark, which have upstream's names, and those that it shares with a replay."""

from typing import Annotated

from feedbench.engine.options import values
from feedbench.engine.options.option import Option
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.storage import URLS
from feedbench.workloads.kvcache.settings import GenerationMode


class EntryOptions(RunOptions, frozen=True, kw_only=True):
    cache_dir: Annotated[
        str | None,
        Option(
            "workload",
            f"where the cache goes: a folder on the storage under test, or {URLS}",
            values.location,
            metavar="DIR",
        ),
    ] = None
    tensor_parallel: Annotated[
        int, Option("workload", "divide each entry by this many GPUs (default: 1)", values.count, metavar="N")
    ] = 1


class KvOptions(EntryOptions, frozen=True, kw_only=True):
    option: Annotated[
        str | None, Option("setting", "make only this one of the CLOSED options", choices=("1", "2", "3"))
    ] = None
    num_users: Annotated[
        int | None,
        Option("setting", "the users of each rank (default: 100)", values.count, aliases=("-nu",), metavar="N"),
    ] = None
    cpu_mem_gb: Annotated[
        int | None,
        Option(
            "setting",
            "each rank's RAM tier, which is counted and not filled (default: 0)",
            values.tier_size,
            metavar="GIB",
            show=values.show_gib,
        ),
    ] = None
    storage_capacity_gb: Annotated[
        int | None,
        Option(
            "setting",
            "each rank's storage tier (default: its share of 100GiB, or of half the free space)",
            values.tier_size,
            metavar="GIB",
            show=values.show_gib,
        ),
    ] = None
    max_concurrent_allocs: Annotated[
        int | None,
        Option("setting", "how many workers may write at once; 0 is all (default: 16)", values.whole, metavar="N"),
    ] = None
    generation_mode: Annotated[
        GenerationMode,
        Option(
            "setting",
            "sleep 0, 2 or 30 ms for each output token (default: none)",
            choices=("none", "fast", "realistic"),
        ),
    ] = "none"
    trials: Annotated[
        int | None,
        Option("setting", "trials of each option (default: 3, or 1 of your own setting)", values.count, metavar="N"),
    ] = None
    seed: Annotated[
        int, Option("setting", "decides the users, with the rank added (default: 42)", values.whole, metavar="N")
    ] = 42
    inter_option_delay: Annotated[
        float,
        Option("setting", "the wait between options, under --closed (default: 90)", values.seconds, metavar="SECONDS"),
    ] = 90
    disable_multi_turn: Annotated[bool, Option("setting", "look up no earlier turns", shape="switch")] = False
    disable_prefix_caching: Annotated[bool, Option("setting", "look up no prefixes", shape="switch")] = False
    enable_rag: Annotated[bool, Option("setting", "also store documents, and read chunks of them", shape="switch")] = (
        False
    )
    rag_num_docs: Annotated[int, Option("setting", "how many documents (default: 10)", values.count, metavar="N")] = 10
    bandwidth: Annotated[
        int,
        Option(
            "sizing",
            "what one rank's reads and writes get together (default: 16GiB/s)",
            values.rate,
            metavar="RATE",
            saved=False,
        ),
    ] = 16 << 30
