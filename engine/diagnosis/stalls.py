"""Why a run has stopped. One stall gets one finding: the most specific that fits."""

from typing import Any

from feedbench.engine.diagnosis import pace, thresholds
from feedbench.engine.diagnosis.observation import Observation, Stall
from feedbench.engine.diagnosis.window import Window
from feedbench.engine.system.time_scale import TICK_S
from feedbench.engine.telemetry.finding import FindingKind, name_ranks, subject
from feedbench.engine.telemetry.samples import RankSample
from feedbench.workloads import units
from feedbench.workloads.words import sentence

_CULPRIT_STACKS = 4


def examine(window: Window) -> Observation[Stall] | None:
    return with_evidence(window, found) if (found := cause(window)) else None


def stacks_wanted(window: Window) -> list[int]:
    return telling(found) if (found := cause(window, thresholds.STACKS_HEAD_START_S)) else []


def with_evidence(window: Window, found: Observation[Stall]) -> Observation[Stall]:
    stall = found.evidence
    stall.idle_s, stall.limit_s = round(window.idle_s, 1), round(window.limit_s, 1)
    stall.rates = window.span(max(window.idle_s - TICK_S, 3 * TICK_S)).rates()
    stall.stacks = {str(rank): window.stacks[rank].text for rank in telling(found) if rank in window.stacks}
    return found


def cause(window: Window, early_s: float = 0) -> Observation[Stall] | None:
    """Return the stall that there is, or that there will be in `early_s` if nothing moves."""
    live = [rank for rank in window.now.ranks if rank.state not in ("done", "dead", "unknown")]
    if not live:
        return None
    limit_s = window.limit_s
    stalled = window.idle_s >= max(limit_s - early_s, limit_s / 2)
    found = _hang(window, live, stalled, early_s) or _stopped(window, live, stalled, early_s)
    return found or (_standstill(window, live) if stalled else _trickle(window, live))


def telling(found: Observation[Stall]) -> list[int]:
    """Return the culprits and one rank that waits for them, or two of those if no culprit is known."""
    blamed = set(found.culprits)
    waiting = [rank for rank in found.ranks if rank not in blamed]
    return found.culprits[:_CULPRIT_STACKS] + waiting[: 1 if found.culprits else 2]


def _hang(window: Window, live: list[RankSample], stalled: bool, early_s: float) -> Observation[Stall] | None:
    def overdue(rank: RankSample) -> bool:
        request = rank.oldest_request
        if not request or not request.blocked:
            return False
        # A flush, or a download in the background, may take long in a job that goes on.
        may_last = rank.flushing or any(link.kind == "socket" for link in rank.outside.waits_on)
        return (stalled and request.age_s > thresholds.SUSPECT_S) or (
            not may_last and request.age_s >= thresholds.STALL_S - early_s
        )

    requests = {rank.rank: rank.oldest_request for rank in live if rank.oldest_request and overdue(rank)}
    flushing = [rank.rank for rank in live if rank.flushing]
    if not requests and stalled and flushing and window.idle_s >= thresholds.FLUSH_S:
        summary = f"{subject(flushing, 'has', 'have')} been flushing for {window.idle_s:.0f} s with no traffic"
        return _stall("storage-hang", live, flushing, summary, "Check the mount and its server with dmesg.")
    if not requests:
        return None
    rank, oldest = max(requests.items(), key=lambda pair: pair[1].age_s)
    others = f", and {subject(sorted(requests.keys() - {rank}), 'is', 'are')} stuck too" if len(requests) > 1 else ""
    advice = "Check the mount and its server: look at dmesg on this host, and read the same file from another."
    span = window.span(oldest.age_s)
    if retries := round(span.rate(lambda rank: rank.retries) * span.seconds):
        others += f". The server throttles, fails or is silent, and requests were sent again {retries:,} times"
        advice = f"Look at the server's log. {pace.FEWER_REQUESTS}"
    return _stall(
        "storage-hang",
        live,
        sorted(requests),
        f"rank {rank}'s request for {oldest.file or 'a file'} has not come back for {oldest.age_s:.0f} s{others}",
        advice,
        file=oldest.file,
        age_s=round(oldest.age_s, 1),
    )


def _stopped(window: Window, live: list[RankSample], stalled: bool, early_s: float) -> Observation[Stall] | None:
    ages = {rank: window.now.elapsed_s - since for rank, since in window.stopped_since.items()}
    least_s = min(thresholds.SUSPECT_S, window.idle_s - TICK_S) if stalled else thresholds.STALL_S - early_s
    stopped = [rank for rank in live if ages.get(rank.rank, 0) >= least_s > 0]
    if not stopped:
        return None
    pids = [rank.pid if rank.state == "stopped" or not rank.workers else rank.workers.stopped_pid for rank in stopped]
    culprits = [rank.rank for rank in stopped]
    who = (
        subject(culprits, "has", "have") if stopped[0].state == "stopped" else f"a worker of {name_ranks(culprits)} has"
    )
    summary = f"{who} been stopped by a signal or a debugger for {max(ages.values()):.0f} s"
    advice = f"Resume with: kill -CONT {' '.join(map(str, pids[:8]))}"
    return _stall("straggler", live, culprits, summary + _others_wait(live, culprits), advice, stopped_pids=pids)


def _standstill(window: Window, live: list[RankSample]) -> Observation[Stall]:
    span, idle = window.span(window.idle_s - TICK_S), f"{window.idle_s:.0f} s"
    cpu = span.by_rank(lambda rank: rank.cpu_s)
    workers_cpu = span.by_rank(lambda rank: rank.workers.cpu_s if rank.workers else 0)
    # With more spinners than cores each gets little CPU, but is always queued for it.
    restless = window.lately(lambda rank: rank.spinning)
    restless_workers = window.lately(lambda rank: rank.workers and rank.workers.spinning)
    spinning = [r.rank for r in live if cpu[r.rank] - workers_cpu[r.rank] > thresholds.BUSY_CORES or r.rank in restless]
    # The later half only: a job that was slow already has its last reads in the first.
    read = window.span(window.idle_s / 2).rate(lambda rank: rank.read_bytes)
    decoding = [r.rank for r in live if workers_cpu[r.rank] > thresholds.BUSY_CORES / 2 or r.rank in restless_workers]
    decoding = decoding or (spinning if read > thresholds.DECODING_BYTES_PER_S else [])
    if files := {rank.rank: rank.outside.reread_file for rank in live if rank.outside.reread_file}:
        file = next(iter(files.values()))
        return _stall(
            "flat-reads",
            live,
            list(files),
            f"no step has ended for {idle} and nothing comes from storage: the busy readers of {name_ranks(files)} "
            f"read {file} from the page cache again and again, at {units.rate(read)}",
            "The client is the limit, and faster storage will not help. The stack shows what the readers compute.",
            file=file,
        )
    if decoding:
        stored = (rank.outside.storage_read_bytes is not None for rank in live)
        cached = ", all from the page cache," * (
            all(stored) and not span.rate(lambda rank: rank.outside.storage_read_bytes)
        )
        return _stall(
            "flat-reads",
            live,
            decoding,
            f"reads have been {units.rate(read)}{cached} for {idle} while the readers of {name_ranks(decoding)} use "
            f"{100 * sum(cpu[rank] for rank in decoding):.0f}% CPU, so the client is the limit and not the storage",
            "The stack shows what the readers compute. Stop decoding what is not used; faster storage will not help.",
        )
    culprits, mismatched = window.blame(live, spinning)
    if mismatched:
        which = (
            f"{subject(culprits, 'is', 'are')} in another collective than the rest"
            if culprits
            else "the ranks are in different collectives"
        )
        advice = "Compare the stacks. Uneven shards, or an exception on one rank, give ranks different step counts."
        summary = f"{which}, and none has moved for {idle}"
        return _stall("busy-poll" if spinning else "straggler", live, culprits, summary, advice, mismatched=True)
    if spinning:
        late = sorted(set(culprits).difference(spinning)) or (culprits if len(culprits) < len(spinning) else [])
        busy = sorted(set(spinning).difference(late))
        summary = f"{subject(busy, 'has', 'have')} burned CPU with no I/O and no progress for {idle}"
        summary += f", waiting for {name_ranks(late)}" if late else _others_wait(live, busy)
        advice = f"Look at the stack of {name_ranks(culprits)}." if culprits else "Compare the stacks."
        advice += " Ranks that spin in a barrier are only waiting." if late or not culprits else ""
        return _stall("busy-poll", live, culprits, summary, advice, spinning_ranks=spinning)
    if 0 < len(culprits) < len(live):
        summary = f"{subject(culprits, 'has', 'have')} not reached the sync for {idle}{_others_wait(live, culprits)}"
        return _stall("straggler", live, culprits, summary, f"Look at the stack of {name_ranks(culprits)}.")
    if window.now.phase == "starting":
        summary = f"start-up has stood still for {idle}"
        return _stall(
            "flat-reads", live, culprits, summary, "Look at output.log in the run folder for MPI's complaints."
        )
    advice = "Look at the stacks: an idle process waits for a lock, a pipe, a prompt or another process."
    return _stall(
        "flat-reads",
        live,
        culprits,
        f"nothing has been read for {idle}, and the ranks use {100 * sum(cpu.values()):.0f}% CPU",
        advice,
    )


def _trickle(window: Window, live: list[RankSample]) -> Observation[Stall] | None:
    demanded = window.plan.subject.demanded_bytes_per_s
    if (
        not demanded
        or window.now.phase != "training"
        or window.stepless_s < window.limit_s
        or window.idle_s > 3 * TICK_S
    ):
        return None
    span = window.span(window.stepless_s - TICK_S)
    read = span.rate(lambda rank: (rank.read_bytes or 0) + (rank.cache.fetched_bytes if rank.cache else 0))
    if read >= thresholds.TRICKLE_SHARE * demanded:
        return None
    return _stall(
        "flat-reads",
        live,
        [rank.rank for rank in live if rank.state == "io-wait"],
        f"no step has ended for {window.stepless_s:.0f} s: reads trickle in at {units.rate(read)}, "
        f"against a demand of {units.rate(demanded)}",
        "Check the storage and the network to it: requests come back, but very slowly.",
    )


def _others_wait(live: list[RankSample], culprits: list[int]) -> str:
    others = sorted({rank.rank for rank in live}.difference(culprits))
    return f", and {subject(others, 'waits', 'wait')}" if others else ""


def _stall(
    kind: FindingKind, live: list[RankSample], culprits: list[int], summary: str, advice: str, **evidence: Any
) -> Observation[Stall]:
    return Observation(
        kind=kind,
        severity="critical",
        summary=sentence(summary),
        advice=advice,
        ranks=[rank.rank for rank in live],
        culprits=culprits,
        evidence=Stall(**evidence),
    )
