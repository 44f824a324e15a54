"""The official tool's whole sequence for a plan, as a shell script."""

import shlex
from collections.abc import Iterator
from itertools import pairwise

from feedbench.engine import jobs
from feedbench.engine.jobs.benchmark import OfficialStep
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.plan.group import Group
from feedbench.engine.planning import official
from feedbench.engine.system import secrets
from feedbench.workloads import hosts
from feedbench.workloads.errors import Refusal


def script(group: Group, options: RunOptions, flags: list[str], notify: Notify) -> str:
    """Return the script. `flags` are those of mlpstorage's that were typed and that no plan holds."""
    if not (benchmark := jobs.benchmark_of(group.job)) or not official.command(group):
        raise Refusal(f"mlpstorage has no command for {group.title}, so there is no script. Leave --script out.")
    steps = benchmark.official_steps(group)
    if in_turn := options.series and benchmark.series_drops_caches:
        steps = [OfficialStep(f"{caption.capitalize()}.", each) for each, caption in benchmark.series(group)]
    return "\n".join(_lines(group, steps, [*flags, *official.release_flags(group, notify)], in_turn)) + "\n"


def _lines(group: Group, steps: list[OfficialStep], flags: list[str], drops_between: bool) -> Iterator[str]:
    mode, results = official.mode_of(group), shlex.quote(str(official.results_folder(group)))
    yield "#!/bin/sh\n# The official MLPerf Storage sequence, as feedbench wrote it."
    yield f"# It is for {group.title}, under the rules of edition {group.submission.edition}."
    if mode == "whatif":
        yield "# This plan cannot be submitted. `feedbench` says why when it shows the plan."
    if needed := group.target.backend.official_settings(group.target):
        yield "# It needs a file called .env in the folder that it is run from, with your keys and these lines:"
        yield from (f"#   {name}={ascii(value)[1:-1]}" for name, value in needed.items())
    yield "set -eu"
    if group.submission.edition != "2.0":
        yield "\n# Claim the results folder."
        yield f'mlpstorage init "${{ORGANIZATION:?Set it to the name under which you submit.}}" {results}'
    for step in steps:
        # Every step is in the division of the run that they lead to.
        own = step.group.with_submission(mode=mode)
        words = official.size_command(own, step.sizing) if step.sizing else official.command(own, _for_step(own, flags))
        line = shlex.join(secrets.redact_own_command(words or ()))
        yield f"\n# {step.comment}"
        if drops_between and step is not steps[0]:
            yield from map(_drop_caches, [host.name for host in group.placement.hosts] or ["localhost"])
        numbers = " ".join(map(str, range(step.times)))
        yield line if step.times == 1 else f"for run in {numbers}; do\n    {line}\ndone"
    yield "\n# Gather the results."
    system = (
        ""
        if group.submission.edition == "2.0"
        else f" --systemname {shlex.quote(group.submission.system_name or 'feedbench')}"
    )
    yield f"mlpstorage reports reportgen --results-dir {results}{system}"


def _for_step(group: Group, flags: list[str]) -> list[str]:
    """Return the flags for one step. Only a benchmark run gets --loops."""
    return [flag for before, flag in pairwise(["", *flags]) if group.scored or "--loops" not in (before, flag)]


def _drop_caches(host: str) -> str:
    drop = "sync; sudo -n sh -c 'echo 3 > /proc/sys/vm/drop_caches'"
    return drop if hosts.is_this_one(host) else shlex.join(["ssh", "--", host, drop])
