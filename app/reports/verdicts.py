"""The rules' verdict in words."""

from feedbench.workloads.rules.verdict import RuleLine, Verdict

STILL_VALID = "The run goes ahead and its figures are valid, but they cannot be submitted."
# What is wrong when a rule is broken, by the name of its check.
_REASONS = {
    "workload": "this edition has no such workload",
    "parameters": "a fixed parameter is changed",
    "dataset_size": "the dataset is too small",
    "generated": "more files are read than were generated",
    "au": "AU is below the target",
    "equal_ranks": "the hosts have different numbers of accelerators",
    "paths": "the results are in the data's folder",
    "separation": "the results are on the file system under test",
    "options": "the options are not CLOSED's",
    "run_count": "there are too few runs",
    "run_gaps": "the runs were not back to back",
    "processes": "the number of processes is not the model's",
    "subset": "this subset is not allowed",
    "ranks_per_host": "a host has too few processes",
    "fsync": "fsync is off",
    "counts": "it does not write and read 10 checkpoints",
    "handover": "the reads do not follow the writes at once",
    "cleared": "the page cache is not dropped",
    "accelerator_memory": "a checkpoint does not fit in the accelerators' memory",
}


def headline(verdict: Verdict) -> str:
    if verdict.submittable:
        return f"Fits the {verdict.division.upper()} division of edition {verdict.edition}"
    return f"Not submittable ({verdict.division} in edition {verdict.edition})"


def with_reasons(verdict: Verdict) -> str:
    reasons = "; ".join(_reason(line) for line in verdict.lines if not line.allows("open"))
    return headline(verdict) + (f": {reasons}." if reasons else ".")


def lines(verdict: Verdict, everything: bool) -> list[str]:
    """List the rules that are not met, or with `everything` all of them."""
    found = [f"Rules: {headline(verdict)}."]
    for line in verdict.lines:
        head = f"  {line.outcome:<8}{line.rule:<7}"
        if line.outcome != "met":
            found += [f"{head}Required: {line.title}.", f"{'':17}Found: {line.detail}."]
            found += [f"{'':17}To fix: {line.fix}"] if line.fix else []
        elif everything:
            found.append(head + line.described)
    if everything:
        found.append(f"  Not checked: {'; '.join(verdict.not_checked)}")
    return found


def _reason(line: RuleLine) -> str:
    reason = _REASONS.get(line.check, f"rule {line.rule} is broken")
    # The counts come before the arithmetic in that rule's detail.
    return f"{reason} ({line.detail.partition(':')[0]})" if line.check == "dataset_size" else reason
