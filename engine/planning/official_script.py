"""The official tool's whole sequence for a plan, as a shell script."""

import shlex
from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.jobs.kind import OfficialStep
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.planning import official
from feedbench.engine.system import secrets
from feedbench.workloads import hosts
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan


def script(plan: OwnPlan, options: RunOptions, flags: list[str], notify: Notify) -> str:
    """`flags` are those of mlpstorage's that were typed and that no plan holds."""
    if not official.command(plan):
        raise Refusal(f"mlpstorage has no command for {plan.title}, so there is no script. Leave --script out.")
    kind = jobs.kind_named(plan.job)
    steps = kind.official_steps(plan)
    if in_turn := options.series and kind.series_drops_caches:
        steps = [OfficialStep(f"{caption.capitalize()}.", each) for each, caption in kind.series(plan)]
    return "\n".join(_lines(plan, steps, [*flags, *official.release_flags(plan, notify)], in_turn)) + "\n"


def _lines(plan: OwnPlan, steps: list[OfficialStep], flags: list[str], drops_between: bool) -> Iterator[str]:
    mode, results = official.mode_of(plan), shlex.quote(str(official.results_folder(plan)))
    yield "#!/bin/sh\n# The official MLPerf Storage sequence, as feedbench wrote it."
    yield f"# It is for {plan.title}, under the rules of edition {plan.edition}."
    if mode == "whatif":
        yield "# This plan cannot be submitted. `feedbench` says why when it shows the plan."
    if needed := official.settings(plan):
        yield "# It needs a file called .env in the folder that it is run from, with your keys and these lines:"
        yield from (f"#   {name}={ascii(value)[1:-1]}" for name, value in needed.items())
    yield "set -eu"
    if plan.edition != "2.0":
        yield "\n# Claim the results folder."
        yield f'mlpstorage init "${{ORGANIZATION:?Set it to the name under which you submit.}}" {results}'
    for step in steps:
        # Every step is in the division of the run that they lead to.
        own = replace(step.plan, mode=mode)
        words = official.size_command(own) if step.sizing else official.command(own, _for_step(own, flags))
        line = shlex.join(secrets.redact_own_command(words or ()))
        yield f"\n# {step.comment}"
        if drops_between and step is not steps[0]:
            yield from map(_drop_caches, [host.name for host in plan.hosts] or ["localhost"])
        numbers = " ".join(map(str, range(step.times)))
        yield line if step.times == 1 else f"for run in {numbers}; do\n    {line}\ndone"
    yield "\n# Gather the results."
    system = "" if plan.edition == "2.0" else f" --systemname {shlex.quote(plan.system_name or 'feedbench')}"
    yield f"mlpstorage reports reportgen --results-dir {results}{system}"


def _for_step(plan: OwnPlan, flags: list[str]) -> list[str]:
    """Only a benchmark run is repeated."""
    return [flag for before, flag in pairwise(["", *flags]) if plan.scored or "--loops" not in (before, flag)]


def _drop_caches(host: str) -> str:
    drop = "sync; sudo -n sh -c 'echo 3 > /proc/sys/vm/drop_caches'"
    return drop if hosts.is_this_one(host) else shlex.join(["ssh", "--", host, drop])
