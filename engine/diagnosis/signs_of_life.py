"""Decide whether a watched job has made progress in a tick, from its own counters and never its host's."""

import math

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.diagnosis.span import Span
from feedbench.engine.telemetry.samples import RankSample, Tick
from feedbench.workloads.units import MIB


def new_reads(rank: RankSample) -> int:
    return (rank.read_bytes or 0) - rank.outside.reread_bytes + rank.outside.network_read_bytes


class SignsOfLife:
    def __init__(self) -> None:
        self._best_rates: list[float] = []
        self._most_memory = 0
        # When it last read only what was cached, or printed only new numbers.
        self.doubted_s = -math.inf

    def seen(self, before: Tick, tick: Tick, span: Span) -> bool:
        ranks, cpu = tick.ranks, span.rate(lambda rank: rank.cpu_s)
        if all(rank.read_bytes is None for rank in ranks):
            # It is another user's job, whose counters we may not read. Unknown is not zero.
            return bool(cpu) or (tick.news, tick.chatter) != (before.news, before.chatter)
        read = span.rate(new_reads)
        self._best_rates = sorted([*self._best_rates, read], reverse=True)[: thresholds.SUSTAINED_TICKS]
        sustained = self._best_rates[-1] if len(self._best_rates) == thresholds.SUSTAINED_TICKS else 0
        busy = cpu > thresholds.BUSY_CORES or any(
            rank.spinning or (rank.workers and rank.workers.spinning) for rank in ranks
        )
        floor = max(
            thresholds.TRICKLE_SHARE * sustained,
            thresholds.BUSY_TRICKLE_BYTES_PER_S if busy else thresholds.POLLING_BYTES_PER_S * len(ranks),
        )
        rereading = any(rank.outside.reread_file for rank in ranks)
        # Reads through mmap of what is cached show only as page faults.
        faulted = 0 if rereading else span.rate(lambda rank: rank.faulted_bytes)
        # Before the first step, a job that takes ever more memory is importing or preparing its data.
        memory, most = sum(rank.private_bytes or 0 for rank in ranks), self._most_memory
        self._most_memory = max(memory, most)
        preparing = not tick.step and not rereading and memory > most + MIB
        # With no steps to go by, a log line or a message to a loader's worker is the only sign of one.
        least_output = thresholds.CHATTER_BYTES_PER_S if tick.step or tick.repeating else 0
        # Busy readers that get nothing from storage may be decoding the same data again and again.
        counted = all(rank.outside.storage_read_bytes is not None for rank in ranks)
        cached = (
            busy
            and counted
            and read
            > floor
            >= span.rate(lambda rank: (rank.outside.storage_read_bytes or 0) + rank.outside.network_read_bytes)
        )
        chatters = tick.chatter != before.chatter
        self.doubted_s = tick.elapsed_s if cached or chatters else self.doubted_s
        return (
            (max(read, faulted) > floor and not cached)
            or preparing
            or tick.news != before.news
            or (chatters and not tick.step)
            or span.rate(lambda rank: rank.outside.output_bytes) > least_output
            or span.rate(lambda rank: rank.outside.socket_bytes) > thresholds.CHATTER_BYTES_PER_S
        )
