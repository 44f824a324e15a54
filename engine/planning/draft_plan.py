"""Turn options into a draft plan. Nothing here looks at the storage or at another host."""

import os

from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.jobs.load import Draft
from feedbench.engine.jobs.preflight import Purpose
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.plan import Plan
from feedbench.engine.plan.group import Group
from feedbench.engine.planning import placement
from feedbench.engine.planning.inspection import COMMON_CHECKS
from feedbench.engine.records import runs
from feedbench.engine.system import procfs, secrets
from feedbench.workloads import catalog, hosts
from feedbench.workloads.errors import Refusal

_BATCH_STALL_TIMEOUT_S = 600


def draft(options: RunOptions, notify: Notify, in_a_run: bool = True, usual_ranks: int = 1) -> Draft:
    """Outside a run, as in `datasize`, hosts are only counted and get no ranks."""
    load, named = jobs.load_named(options.job), placement.entries(options)
    if load.ranks_follow_hosts:
        usual_ranks = options.num_client_hosts or len(named or placement.allocated(options)) or 1
    default_ranks = options.npernode * usual_ranks if options.npernode else placement.listed_ranks(named) or usual_ranks
    if options.npernode and options.ranks not in (None, default_ranks):
        raise Refusal(
            f"--npernode makes {default_ranks:,} ranks, and -np asks for {options.ranks:,}. Give only one of them."
        )
    drafted = load.draft(options, default_ranks, notify)
    spread, host_count = placement.spread(options, named, drafted.group.ranks, in_a_run)
    declared, measured = (options.host_memory_bytes or 0) * host_count, procfs.memory_bytes() * host_count
    # Other hosts are measured by a run's preflight. Until then this one stands in only where nothing was declared.
    here = host_count == 1 and all(hosts.is_this_one(hosts.name_of(entry)) for entry in named[:1])
    if options.o_direct and not drafted.group.target.backend.has_direct_io:
        raise Refusal(f"{load.folder_of(options) or drafted.group.folder} is object storage. Leave out --o-direct.")
    group = (
        replace(
            drafted.group,
            # The launcher's flags may hold secrets. The placement has them, and is blanked when it is stored.
            options=replace(options, mpi_params=(), label=None).texts(),
            random_seed=int.from_bytes(os.urandom(6)),
            skipped_checks=options.skip_check,
            mixing=options.mixing,
        )
        .with_placement(
            hosts=spread,
            memory_bytes=max(declared, measured) if (not spread if in_a_run else here) else declared or measured,
            declared_host_bytes=options.host_memory_bytes,
        )
        .with_target(
            instance_credentials=options.instance_credentials,
            verifies_tls=not options.no_verify_ssl,
            scatters=not options.no_scatter,
        )
        .with_submission(
            mode=options.division, allows_invalid=options.allow_invalid_params, system_name=options.systemname
        )
    )
    if options.drop_caches and not group.reads:
        notify("This job reads nothing, so --drop-caches is not used.")
    edition = group.submission.edition
    if group.follows_rules and not options.edition and edition != catalog.editions()[-1]:
        notify(f"{group.model} on {group.accelerator} is a workload of edition {edition}, so those rules apply.")
    return drafted._replace(group=group, host_count=host_count)


def ready_to_inspect(drafted: Draft, options: RunOptions, purpose: Purpose) -> Group:
    """Add what the options say about how the plan is run."""
    group, load = drafted.group, jobs.load_named(drafted.group.job)
    checks = [*COMMON_CHECKS, *(name for each in jobs.all_loads() for name in each.check_names)]
    if unknown := [name for name in group.skipped_checks if name not in checks]:
        raise Refusal(f"There is no check called {unknown[0]!r}. The checks are {', '.join(checks)}.")
    if not drafted.has_folder and (purpose in ("run", "dry-run") or options.official):
        raise Refusal(f"Name the storage to measure with --{load.folder_option}.")
    if purpose != "preview":
        group = group.with_placement(launching=placement.launching(options))
    if group.placement.launching.kind == "openmpi":
        # Open MPI gives the first ranks to the host that it is started on, wherever the list has that.
        group = group.with_placement(
            hosts=tuple(sorted(group.placement.hosts, key=lambda host: not hosts.is_this_one(host.name)))
        )
    group = group.with_submission(results_dir=str(runs.results_folder(options.results_dir)))
    if purpose == "doctor":
        return group
    by_the_rules = group.follows_rules and group.job in catalog.edition(group.submission.edition).drops_caches
    benchmark = jobs.benchmark_of(group.job) if options.series else None
    usual = by_the_rules or bool(benchmark and benchmark.series_drops_caches)
    # Settling takes back whichever of the two ways this storage does not need.
    kept_cold = not group.follows_rules and options.drop_caches is not False
    return group.with_target(
        evicts=group.reads and (kept_cold or group.target.evicts),
        bypasses_cache=group.reads and kept_cold and not group.shares_page_cache,
        drop_caches=usual if options.drop_caches is None else options.drop_caches,
        drop_caches_timeout_s=options.drop_caches_timeout_seconds,
    )


def plan_of(group: Group, options: RunOptions) -> Plan:
    timeout_s = _BATCH_STALL_TIMEOUT_S if options.stall_timeout is None else options.stall_timeout
    return Plan(label=options.label and secrets.redact(options.label, ()), stall_timeout_s=timeout_s, groups=(group,))
