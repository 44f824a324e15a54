"""Turn options into a draft plan. Nothing here looks at the storage or at another host."""

import os

from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.jobs.kind import Draft
from feedbench.engine.jobs.preflight import Purpose
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.planning import placement
from feedbench.engine.planning.inspection import COMMON_CHECKS
from feedbench.engine.records import runs
from feedbench.engine.system import procfs, secrets
from feedbench.workloads import catalog, hosts
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan

_BATCH_STALL_TIMEOUT_S = 600


def draft(options: RunOptions, notify: Notify, in_a_run: bool = True, usual_ranks: int = 1) -> Draft:
    """Outside a run, as in `datasize`, hosts are only counted and get no ranks."""
    kind, named = jobs.kind_named(options.job), placement.entries(options)
    if kind.ranks_follow_hosts:
        usual_ranks = options.num_client_hosts or len(named or placement.allocated(options)) or 1
    default_ranks = options.npernode * usual_ranks if options.npernode else placement.listed_ranks(named) or usual_ranks
    if options.npernode and options.ranks not in (None, default_ranks):
        raise Refusal(
            f"--npernode makes {default_ranks:,} ranks, and -np asks for {options.ranks:,}. Give only one of them."
        )
    drafted = kind.draft(options, default_ranks, notify)
    spread, host_count = placement.spread(options, named, drafted.plan.ranks, in_a_run)
    declared, measured = (options.host_memory_bytes or 0) * host_count, procfs.memory_bytes() * host_count
    # Other hosts are measured by a run's preflight. Until then this one stands in only where nothing was declared.
    here = host_count == 1 and all(hosts.is_this_one(hosts.name_of(entry)) for entry in named[:1])
    plan = replace(
        drafted.plan,
        # The launcher's flags may hold secrets. The plan has them in a field that is blanked when it is stored.
        options=replace(options, mpi_params=(), label=None).texts(),
        label=options.label and secrets.redact(options.label, ()),
        hosts=spread,
        memory_bytes=max(declared, measured) if (not spread if in_a_run else here) else declared or measured,
        declared_host_bytes=options.host_memory_bytes,
        mode=options.division,
        allows_invalid=options.allow_invalid_params,
        system_name=options.systemname,
        instance_credentials=options.instance_credentials,
        verifies_tls=not options.no_verify_ssl,
        scatters=not options.no_scatter,
        random_seed=int.from_bytes(os.urandom(6)),
        skipped_checks=options.skip_check,
    )
    if options.drop_caches and not plan.reads:
        notify("This job reads nothing, so --drop-caches is not used.")
    if plan.follows_rules and not options.edition and plan.edition != catalog.editions()[-1]:
        notify(f"{plan.model} on {plan.accelerator} is a workload of edition {plan.edition}, so those rules apply.")
    return drafted._replace(plan=plan, host_count=host_count)


def ready_to_inspect(drafted: Draft, options: RunOptions, purpose: Purpose) -> OwnPlan:
    """Add what the options say about how the plan is run."""
    plan, kind = drafted.plan, jobs.kind_named(drafted.plan.job)
    checks = [*COMMON_CHECKS, *(name for each in jobs.all_kinds() for name in each.check_names)]
    if unknown := [name for name in plan.skipped_checks if name not in checks]:
        raise Refusal(f"There is no check called {unknown[0]!r}. The checks are {', '.join(checks)}.")
    if not drafted.has_folder and (purpose in ("run", "dry-run") or options.official):
        raise Refusal(f"Name the storage to measure with --{kind.folder_option}.")
    if purpose != "preview":
        plan = replace(plan, launching=placement.launching(options))
    if plan.launching.kind == "openmpi":
        # Open MPI gives the first ranks to the host that it is started on, wherever the list has that.
        plan = replace(plan, hosts=tuple(sorted(plan.hosts, key=lambda host: not hosts.is_this_one(host.name))))
    plan = replace(plan, results_dir=str(runs.results_folder(options.results_dir)))
    if purpose == "doctor":
        return plan
    by_the_rules = plan.follows_rules and plan.job in catalog.edition(plan.edition).drops_caches
    usual = by_the_rules or (options.series and kind.series_drops_caches)
    # Settling takes back whichever of the two ways this storage does not need.
    kept_cold = not plan.follows_rules and options.drop_caches is not False
    return replace(
        plan,
        evicts=plan.reads and (kept_cold or plan.evicts),
        bypasses_cache=plan.reads and kept_cold,
        drop_caches=usual if options.drop_caches is None else options.drop_caches,
        drop_caches_timeout_s=options.drop_caches_timeout_seconds,
        stall_timeout_s=_BATCH_STALL_TIMEOUT_S if options.stall_timeout is None else options.stall_timeout,
    )
