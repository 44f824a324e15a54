"""The checks of the KV cache benchmark."""

from msgspec.structs import replace

from feedbench.workloads import params
from feedbench.workloads.catalog import Edition
from feedbench.workloads.kvcache import settings
from feedbench.workloads.kvcache.settings import KvWorkload
from feedbench.workloads.rules.facts import Facts
from feedbench.workloads.rules.judgement import Judgement, demand, paths, separation

# Only upstream's engine has these, and mlpstorage does not.
_ENGINE_ONLY = {"tensor_parallel", "capacity_bytes"}


def _workload(facts: Facts) -> KvWorkload:
    assert isinstance(facts.workload, KvWorkload)
    return facts.workload


def workload(facts: Facts, edition: Edition) -> Judgement:
    if facts.unofficial:
        return Judgement("invalid", *facts.unofficial)
    names = list(dict.fromkeys(setting.model for setting in _workload(facts).settings))
    known = all(settings.model_named(name).official for name in names)
    return demand(known, " and ".join(names), "Choose a model that mlpstorage has, such as llama3.1-8b.", "whatif")


def options(facts: Facts, edition: Edition) -> Judgement:
    if not facts.settings_known:
        return Judgement(
            "warning", "nothing in the folder says which settings ran", "Keep its metadata file beside it."
        )
    own, closed = _workload(facts).settings, settings.closed().settings
    if own == closed:
        return Judgement("met", "options 1, 2 and 3, as they are")
    fix = "For CLOSED, leave out --option, --model, --num-users and the sizes of the tiers."
    return Judgement("open", "; ".join(setting.described for setting in own), fix)


def parameters(facts: Facts, edition: Edition) -> Judgement | None:
    own = _workload(facts)
    if not (changed := params.differences(replace(settings.closed(), settings=own.settings), own)):
        return Judgement("met", "no parameter is changed") if facts.settings_known else None
    listed = ", ".join(f"{key}={params.text(value)}" for key, value in changed.items())
    if _ENGINE_ONLY & set(changed):
        return Judgement(
            "whatif", f"mlpstorage cannot run {listed}", "Leave out --tensor-parallel and --storage-capacity-gb."
        )
    return Judgement("open", f"only OPEN allows {listed}", "For CLOSED, leave these at their defaults.")


def rests(facts: Facts, edition: Edition) -> Judgement:
    detail = "the ranks rest" if facts.rests else "the idle waits are skipped, so the storage gets no time to recover"
    return demand(facts.rests, detail, "Add --closed, to wait as mlpstorage does.", "warning")


def equal_ranks(facts: Facts, edition: Edition) -> Judgement | None:
    if not (counts := facts.ranks_per_host):
        return None
    detail = f"{min(counts)} on each" if min(counts) == max(counts) else f"from {min(counts)} to {max(counts)}"
    return demand(min(counts) == max(counts), detail, "Use --npernode.")


CHECKS = {check.__name__: check for check in (workload, options, parameters, rests, equal_ranks, paths, separation)}
