"""Preflight of a replay. The whole trace is read first, so that a damaged line is not found an hour into it."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from feedbench.engine.jobs.kvcache.preflight import EntryPreflight, footprint_of, room_check
from feedbench.engine.jobs.kvreplay.group import ReplayGroup
from feedbench.engine.jobs.preflight import CheckOutcome, Footprint, Lookup, Purpose
from feedbench.workloads.errors import Refusal
from feedbench.workloads.kvcache import trace

# As vLLM's file tier has: this many threads that read, and as many that write.
THREADS = 16


class ReplayPreflight(EntryPreflight[ReplayGroup]):
    def settle(self, group: ReplayGroup, lookup: Lookup) -> ReplayGroup:
        seen = [(request.timestamp, request.block_tokens) for request in trace.read(Path(group.workload.trace))]
        if not seen:
            raise Refusal(f"{group.workload.trace} holds no request. `feedbench kvcache maketrace` writes a trace.")
        (first_ms, tokens), workload = seen[0], group.workload
        workload = replace(
            workload,
            block_tokens=tokens,
            block_bytes=max(2, workload.block_bytes * tokens // workload.block_tokens),
            requests=len(seen),
            span_s=(seen[-1][0] - first_ms) / 1000,
        )
        if group.mixing and workload.speed and not workload.span_s:
            raise Refusal(
                f"All requests of {workload.trace} come at one moment, so it has no pace to repeat. Give speed: 0."
            )
        return super().settle(replace(group, workload=workload), lookup)

    def checks(self, group: ReplayGroup, ranks: int, purpose: Purpose) -> dict[str, Callable[[], CheckOutcome]]:
        workload = group.workload
        if not Path(workload.trace).is_file():
            raise Refusal(f"{workload.trace} is not there. Every host reads the trace, so put it where all can.")
        return room_check(group, ranks, workload.capacity_bytes, workload.block_bytes, "--cache-size")

    def footprint(self, group: ReplayGroup) -> Footprint:
        return footprint_of(group, 2 * THREADS, THREADS)


PREFLIGHT = ReplayPreflight
