"""The official tool's whole sequence for a plan, as a shell script."""

import shlex
from collections.abc import Iterator

from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.planning import official
from feedbench.engine.system import secrets
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan

SIGNATURE = "#!/bin/sh\n# The official MLPerf Storage sequence, as feedbench wrote it."


def script(plan: OwnPlan) -> str:
    if not official.command(plan):
        raise Refusal(f"mlpstorage has no command for {plan.title}, so there is no script. Leave --script out.")
    return "\n".join(_lines(plan)) + "\n"


def _lines(plan: OwnPlan) -> Iterator[str]:
    mode, results = official.mode_of(plan), shlex.quote(plan.results_dir or "")
    yield SIGNATURE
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
    for step in jobs.kind_named(plan.job).official_steps(plan):
        # Every step is in the division of the run that they lead to.
        own = replace(step.plan, mode=mode)
        words = official.size_command(own) if step.sizing else official.command(own)
        line = shlex.join(secrets.shown_command(words or ()))
        yield f"\n# {step.comment}"
        numbers = " ".join(map(str, range(step.times)))
        yield line if step.times == 1 else f"for run in {numbers}; do\n    {line}\ndone"
    yield "\n# Gather the results."
    system = "" if plan.edition == "2.0" else f" --systemname {shlex.quote(plan.system_name or 'feedbench')}"
    yield f"mlpstorage reports reportgen --results-dir {results}{system}"
