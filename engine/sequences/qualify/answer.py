"""A qualification's status, and the sentences that sum it up."""

from collections.abc import Sequence

from feedbench.engine.jobs.caveats import with_doubts
from feedbench.engine.jobs.metrics import Caveat, Status
from feedbench.engine.records.qualification import Qualification
from feedbench.engine.sequences.qualify.datasets import LARGE_FILES, file_bytes
from feedbench.workloads import units
from feedbench.workloads.words import some_of


def verdict(found: Qualification, caveats: Sequence[Caveat]) -> tuple[Status, str]:
    """With requirements, only they decide. Each has taken account of the doubts that bear on it."""
    folder, count = found.brief.data_dir, len(found.requirements)
    if not count:
        if not found.metrics.read_bytes_per_s:
            return "inconclusive", f"{folder} could not be measured in the time. Give a larger --time-budget."
        return with_doubts("completed", summary(found, folder), caveats)
    missed, unknown = ([each.name for each in found.requirements if each.met is met] for met in (False, None))
    of_all = "its requirement" if count == 1 else f"its {count} requirements"
    status: Status = "passed"
    said = f"{folder} meets {'all of ' * (count > 1)}{of_all}."
    if unknown:
        said, status = (
            f"The trials do not show whether {folder} meets {_part(unknown, count)}{of_all}: {some_of(unknown)}.",
            "inconclusive",
        )
    if missed:
        said, status = f"{folder} misses {_part(missed, count)}{of_all}: {some_of(missed)}.", "below-threshold"
        said += f" Not shown: {some_of(unknown)}." * bool(unknown)
    doubtful = any(caveat.inconclusive for caveat in caveats)
    return status, f"{said} {summary(found, 'It', with_rates=not doubtful)}".strip()


def summary(found: Qualification, subject: str, with_rates: bool = True) -> str:
    """Say what has been measured so far, and what stands out."""
    figures, said = found.metrics, []
    if with_rates and figures.read_bytes_per_s:
        said += [f"{subject} reads {units.rate(figures.read_bytes_per_s)} at its peak.", _accelerators(found)]
    if slow := [each.host for each in figures.per_host if each.outlier]:
        said.append(f"{some_of(slow)} {'is' if len(slow) == 1 else 'are'} clearly slower than the other hosts.")
    if figures.depends_on_amount:
        said.append("Its read rate depends on the amount of data.")
    if figures.soak and (pauses := figures.soak.pauses):
        often = "once, for" if len(pauses) == 1 else f"{len(pauses)} times, for up to"
        said.append(f"In the soak it paused {often} {max(pause.duration_s for pause in pauses):.1f} s.")
    return " ".join(filter(None, said))


def _part(names: Sequence[str], count: int) -> str:
    return f"{len(names)} of " * (count > 1)


def _accelerators(found: Qualification) -> str:
    on_each_host = " on each host" * (len(found.brief.hosts) > 1)
    fed = [
        f"{each.max_accelerators:,}{' or more' * each.basis.startswith('or more')} {each.accelerator.upper()} "
        f"GPU{'s' * (each.max_accelerators != 1)} busy on {_described(each.model)}"
        for each in found.models
        if each.max_accelerators
    ]
    starved = [each for each in found.models if each.max_accelerators == 0]
    names = " or ".join(_described(each.model) for each in starved)
    if fed:
        return f"It can keep {', or '.join(fed)}" + f", and not one{on_each_host} on {names}" * bool(starved) + "."
    return f"It cannot keep one {starved[0].accelerator.upper()} GPU{on_each_host} busy on {names}." if starved else ""


def _described(model: str) -> str:
    return f"{'small' if file_bytes(model) < file_bytes(LARGE_FILES) else 'large'} files ({model})"
