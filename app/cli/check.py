"""`check`: the rules, over one run, one series or a whole tree of results."""

from argparse import Namespace
from typing import Any

from msgspec.structs import replace

from feedbench.app.cli import records
from feedbench.app.output import Output
from feedbench.app.reports import summary, verdicts
from feedbench.engine.jobs.metrics import Status
from feedbench.engine.records import ours, series
from feedbench.engine.records.result import EXIT_CODES, caveats_of
from feedbench.engine.records.series import Series
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.rules.verdict import judge, worst
from feedbench.workloads.words import some_of


def check(args: Namespace, out: Output) -> int:
    found = records.find(args.run, args, out)
    named = found.records[-1]
    together = found.records if found.in_tree else ours.series_of(named)
    for record in together:
        if not record.facts:
            if record.result.job == "watch":
                raise Refusal(f"{record.result.run_id} is a watched job. Check the folder that mlpstorage wrote.")
            raise Refusal(f"{record.result.run_id} is in no division of the rules. `feedbench report` shows it.")
        record.facts = replace(record.facts, edition=args.edition or record.facts.edition)
    assert named.facts
    judged = series.group(together) if found.in_tree or named.series else [Series(together, judge(named.facts))]
    verdict, crowded = worst(each.verdict for each in judged), series.crowded_folders(judged)
    if crowded:
        verdict = replace(verdict, division="invalid", lines=[*verdict.lines, *crowded])

    if len(judged) == 1:
        message = _outcome(judged[0])
        lines = _described(judged[0], everything=True)[1:]
    else:
        message = f"{len(judged)} series were found, of which {sum(each.met for each in judged)} fit CLOSED or OPEN."
        message += "".join(f" {line.detail}, which is invalid under rule {line.rule}. {line.fix}" for line in crowded)
        lines = [line for each in judged for line in ("", f"In {each.folder}", *_described(each, everything=False))]
    if found.unreadable:
        message += f" {units.counted(len(found.unreadable), 'run')} could not be read, so this is not the whole answer."
    met = verdict.submittable and all(each.met for each in judged) and not found.unreadable
    status: Status = "completed" if met else "below-threshold"
    out.lines([message, *lines])
    fields: dict[str, Any] = {"division": verdict.division, "verdict": verdict, "series": list(map(_listed, judged))}
    fields |= {"caveats": caveats_of(record.result for record in together)}
    out.event("result", status=status, message=message, **records.identity(named) | fields)
    return EXIT_CODES[status]


def _outcome(judged: Series) -> str:
    count = len(judged.records)
    text = f"{judged.records[-1].title}{f', {count} runs,' if count > 1 else ''} is {judged.verdict.division}."
    if unfinished := [record.result for record in judged.records if not record.result.finished]:
        text += f" {unfinished[0].run_id if count > 1 else 'It'} did not finish: {unfinished[0].message}"
    if judged.spare:
        names = some_of([record.result.run_id for record in judged.spare])
        text += f" A submission holds exactly {count} runs, so move these out of the folder: {names}."
    return text


def _described(judged: Series, everything: bool) -> list[str]:
    doubts = caveats_of(record.result for record in judged.records)
    return [_outcome(judged), *summary.caveat_lines(doubts), *verdicts.lines(judged.verdict, everything)]


def _listed(judged: Series) -> dict[str, Any]:
    return {
        "title": judged.records[-1].title,
        "division": judged.verdict.division,
        "verdict": judged.verdict,
        "run_dirs": [record.result.run_dir for record in judged.records],
        "spare_run_dirs": [record.result.run_dir for record in judged.spare],
    }
