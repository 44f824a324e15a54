"""The checkpointing rules. Each check has the name under which an edition lists its rule."""

from feedbench.workloads import units
from feedbench.workloads.catalog import Edition
from feedbench.workloads.checkpoint import SUBSET_RANKS, Checkpointing, Sharding
from feedbench.workloads.rules import judgement
from feedbench.workloads.rules.facts import Facts
from feedbench.workloads.rules.judgement import Judgement, demand
from feedbench.workloads.units import GIB

_COUNT = 10
_LEAST_RANKS_A_HOST = 4
_MEMORY_MULTIPLE = 3
# Each of these has a rule of its own, or is set by the tool.
_JUDGED_ELSEWHERE = {
    *("checkpoint.num_checkpoints_write", "checkpoint.num_checkpoints_read", "checkpoint.mode", "checkpoint.fsync"),
    *("checkpoint.checkpoint_folder", "model.parallelism.data"),
}


def _settings(facts: Facts) -> Checkpointing:
    assert isinstance(facts.workload, Checkpointing)
    return facts.workload


def _sharding(facts: Facts) -> Sharding:
    return Sharding(_settings(facts), facts.ranks or 1)


def workload(facts: Facts, edition: Edition) -> Judgement:
    if facts.unofficial:
        return Judgement("whatif", *facts.unofficial)
    return demand(facts.stock is not None, facts.model, "Choose one of the llama3 models.", "whatif")


def parameters(facts: Facts, edition: Edition) -> Judgement:
    # The storage keys say where the folder is.
    changes = {k: v for k, v in facts.changes.items() if k not in _JUDGED_ELSEWHERE and not k.startswith("storage.")}
    return judgement.overrides(changes, (), ())


def processes(facts: Facts, edition: Edition) -> Judgement | None:
    if not isinstance(stock := facts.stock, Checkpointing):
        return None
    official, ranks = Sharding(stock, 1), facts.ranks or 0
    detail = f"{ranks}, against {official.closed_ranks} for CLOSED"
    fix = f"Use --num-processes {official.closed_ranks}."
    if _sharding(facts).closed_ranks != official.closed_ranks and ranks < official.closed_ranks:
        return Judgement("invalid", f"{detail}, and not a subset of those", fix)
    if ranks > official.closed_ranks:
        return Judgement("open" if ranks % official.replica_ranks == 0 else "invalid", detail, fix)
    return demand(ranks in (official.closed_ranks, SUBSET_RANKS), detail, fix)


def subset(facts: Facts, edition: Edition) -> Judgement:
    sharding = _sharding(facts)
    if not sharding.subset:
        return Judgement("met", "not a subset")
    allowed = facts.model in edition.subset_models and facts.ranks == SUBSET_RANKS and facts.host_count == 1
    fix = f"A subset is {SUBSET_RANKS} processes on one host, for {', '.join(sorted(edition.subset_models))}."
    return demand(allowed, f"{facts.ranks} of {facts.model}'s {sharding.closed_ranks} processes", fix)


def ranks_per_host(facts: Facts, edition: Edition) -> Judgement:
    least = min(facts.ranks_per_host or [(facts.ranks or 0) // facts.host_count])
    # The rule says more than 4, and the table beside it at least 4.
    outcome: judgement.Outcome = "warning" if least == _LEAST_RANKS_A_HOST else "invalid"
    return demand(
        least > _LEAST_RANKS_A_HOST, f"{least} on the host with the fewest", "Put 5 or more on each host.", outcome
    )


def fsync(facts: Facts, edition: Edition) -> Judgement:
    synced = _settings(facts).checkpoint.fsync
    return demand(synced, f"checkpoint.fsync={synced}", "Leave checkpoint.fsync on.")


def counts(facts: Facts, edition: Edition) -> Judgement:
    checkpoint = _settings(facts).checkpoint
    writes, reads = checkpoint.num_checkpoints_write, checkpoint.num_checkpoints_read
    if facts.series:
        writes, reads = sum(run.writes for run in facts.series), sum(run.reads for run in facts.series)
    detail = f"{writes} writes and {reads} reads"
    if sorted((writes, reads)) == [0, _COUNT]:
        outcome: judgement.Outcome = "invalid" if facts.series else "warning"
        return Judgement(
            outcome, detail, "This is one half. Write first and then read the same model, as --series does."
        )
    otherwise: judgement.Outcome = "open" if edition.open_checkpoint_keys else "invalid"
    return demand(writes == reads == _COUNT, detail, f"For CLOSED, write and read {_COUNT}.", otherwise)


def handover(facts: Facts, edition: Edition) -> Judgement | None:
    checkpoint = _settings(facts).checkpoint
    if facts.series and len(facts.series) == 2 and edition.handover_s:
        writing, reading = facts.series
        if (overlap := writing.end_s - reading.start_s) > 1:
            return Judgement("invalid", f"the reads began {overlap:.0f} s before the writes had ended", "Use --series.")
        # The validator times the hand-over between the two commands, so that starting MPI does not count.
        if (gap := (reading.invoked_s or reading.start_s) - (writing.returned_s or writing.end_s)) < -1:
            detail = f"the reading command seems to have begun {-gap:.0f} s before the writing one ended"
            return Judgement("warning", detail, "Set the clocks of the hosts that gave the two commands alike.")
        detail = f"{max(0, gap):.1f} s, against {edition.handover_s:g} s"
        return demand(gap <= edition.handover_s, detail, "Use --series.")
    return (
        Judgement("met", "one invocation")
        if checkpoint.num_checkpoints_write and checkpoint.num_checkpoints_read
        else None
    )


def cleared(facts: Facts, edition: Edition) -> Judgement | None:
    if not _settings(facts).checkpoint.num_checkpoints_read:
        return None
    if facts.caches_cleared:
        return Judgement("met", "the page cache is dropped")
    fix = "Use --drop-caches, as root or with sudo that asks for no password."
    if edition.always_clears_checkpoints:
        return None if facts.caches_cleared is None else Judgement("invalid", "the page cache is not dropped", fix)
    if not facts.memory_bytes:
        return None
    # Whether the rule means one checkpoint or all ten is not settled. One is the safe reading.
    written = _sharding(facts).checkpoint_bytes
    memory = f"{_MEMORY_MULTIPLE} x {units.size(facts.memory_bytes)} of memory"
    detail = f"a checkpoint is {units.size(written)}, against {memory}"
    detail += ", and it is not known whether the cache was dropped" if facts.caches_cleared is None else ""
    return demand(written > _MEMORY_MULTIPLE * facts.memory_bytes, detail, fix, "warning")


def accelerator_memory(facts: Facts, edition: Edition) -> Judgement | None:
    if not (gib := edition.accelerator_memory_gib.get(facts.accelerator or "")):
        return None
    held, needed = gib * GIB * (facts.ranks or 0), _sharding(facts).checkpoint_bytes
    detail = f"{facts.ranks} x {gib} GiB, against {units.size(needed)}"
    return demand(held >= needed, detail, "Use more accelerators, or larger ones.")


CHECKS = {
    check.__name__: check
    for check in (
        *(workload, parameters, processes, subset, ranks_per_host, fsync, counts, handover, cleared),
        *(accelerator_memory, judgement.paths, judgement.separation),
    )
}
