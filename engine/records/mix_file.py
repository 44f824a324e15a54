"""The file that describes a mix: a duration, and groups that each have a saved plan's keys."""

import contextlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from msgspec.structs import asdict, replace

from feedbench.engine import jobs
from feedbench.engine.jobs.load import Load
from feedbench.engine.options import values
from feedbench.engine.options.mix_options import USUAL_DURATION_S, MixOptions
from feedbench.engine.options.option import Option
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.plan.subject import Mixing
from feedbench.engine.records import plan_files
from feedbench.workloads import yaml_file
from feedbench.workloads.errors import Refusal

_MOST_GROUPS, _LONGEST_NAME = 16, 40
# A loss is measured second by second.
_SHORTEST_SPAN_S = 1
# These hold for the whole mix, and its flags override them.
_OF_THE_MIX = ("duration", "label", "results-dir", "stall-timeout")
_START_AFTER = Option("mixing", "", values.seconds, name="start-after")
_ONLY_FOR_SUBMISSIONS = ("division", "series", "loops", "official")


def load(given: MixOptions, notify: Notify) -> tuple[MixOptions, list[RunOptions]]:
    """Return the mix's own options, completed from its file, and each group's."""
    assert given.file
    tree = plan_files.by_key(yaml_file.load(given.file))
    groups = tree.pop("groups", None)
    with _naming(f"In {given.file}"):
        if not isinstance(groups, dict) or not groups:
            raise Refusal("there are no groups. It needs the line `groups:`, and indented below it each group's name.")
        if len(groups) > _MOST_GROUPS:
            raise Refusal(f"there are {len(groups):,} groups, and a mix can have {_MOST_GROUPS}.")
        own = _values(tree, {field: each for field, each in MixOptions.declared().items() if each.name in _OF_THE_MIX})
    own = {"duration": USUAL_DURATION_S} | own
    mix = replace(given, **{field: value for field, value in own.items() if getattr(given, field) is None})
    found = []
    for name, settings in groups.items():
        with in_group(mix, name):
            found.append(_group(name, settings, mix, notify))
    return mix, found


def in_group(mix: MixOptions, name: str) -> AbstractContextManager[None]:
    """Make any refusal name the file and the group."""
    return _naming(f"In {mix.file}, group {name[:_LONGEST_NAME]!r}")


@contextlib.contextmanager
def _naming(where: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{where}: {refusal}") from None


def _group(name: str, settings: Any, mix: MixOptions, notify: Notify) -> RunOptions:
    assert mix.file
    if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise Refusal(f"give it a name of at most {_LONGEST_NAME} plain characters.")
    if not isinstance(settings, dict):
        raise Refusal("it has no settings. Indent lines such as `job: training` below its name.")
    given = plan_files.by_key(settings)
    given.pop(plan_files.VERSION_KEY, None)
    job = _load_of(str(given.pop("job", "")).lower(), given)
    for key in (key for key in _ONLY_FOR_SUBMISSIONS if given.get(key, "") not in yaml_file.EMPTY):
        raise Refusal(f"{key} has no meaning in a mix, which cannot be submitted. Leave it out.")
    for key in (key for key in _OF_THE_MIX if key != "duration" and given.pop(key, None)):
        notify(f"The {key} of group {name!r} is not used. Give it at the top of the file, for the whole mix.")
    pairs = plan_files.pairs_of(given.pop("params", None), mix.file)
    if pairs and "params" not in job.options_type.declared():
        raise Refusal(f"a {job.name} job has no params. Leave them out.")
    own = _values(given, _options_of(job))
    own |= {"job": job.name, "params": [f"{key}={text}" for key, text in pairs.items()]}
    if (operand := job.start_command.operand) and operand not in own:
        raise Refusal(f"a {job.name} job needs the key {operand}.")
    mixing = _mixing(name, own.get("start_after", 0), own.get("duration"), mix.duration or 0)
    shared = asdict(mix) | ({"hosts": (), "hostfile": None} if own.keys() & {"hosts", "hostfile"} else {})
    options: RunOptions = job.options_type.among(shared | own | {"mixing": mixing, "duration": mixing.span_s})
    return options.with_variables()


def _load_of(job: str, given: Mapping[str, Any]) -> Load[Any, Any]:
    """Find a load by its name. As on the command line, `kvcache` with a trace is a replay."""
    loads = jobs.all_loads()
    with_operand = (each for each in loads if each.start_command.family == job and each.start_command.operand in given)
    found = next(with_operand, None) or next((each for each in loads if each.name == job), None)
    if not found:
        raise Refusal(f"job is {job!r}, and has to be one of {', '.join(each.name for each in loads if each.repeats)}.")
    if not found.repeats:
        raise Refusal(f"the job {job} does its work once, so it has no work to repeat. Run it by itself.")
    return found


def _options_of(job: Load[Any, Any]) -> dict[str, Option]:
    command = job.start_command
    sets = (*command.option_sets, "ranks", "timed")
    found = {field: option for field, option in job.options_type.declared().items() if option.set in sets}
    operand = {command.operand: Option("", "", values.path, name=command.operand)} if command.operand else {}
    return found | operand | {"start_after": _START_AFTER}


def _values(given: Mapping[str, Any], options: Mapping[str, Option]) -> dict[str, Any]:
    """Read the settings that have a value, and return them under the names of their fields."""
    found, by_name = {}, {option.name: option for option in options.values()}
    fields = {option.name: field for field, option in options.items()}
    for name, value in given.items():
        try:
            if text := plan_files.text_of(name, value, by_name):
                found[fields[name]] = by_name[name].from_text(text)
        except ValueError as error:
            key = "num-accelerators or num-processes" if name == "ranks" else name
            raise Refusal(f"{key}: {str(error).removesuffix('.')}.") from None
    return found


def _mixing(name: str, start_after_s: float, own_s: float | None, duration_s: float) -> Mixing:
    left_s = duration_s - start_after_s
    if min(left_s, own_s or left_s) < _SHORTEST_SPAN_S:
        raise Refusal(
            f"start-after and duration leave it under a second of the mix's {duration_s:g} s. Make the mix longer."
        )
    return Mixing(name=name, start_after_s=start_after_s, span_s=min(left_s, own_s or left_s))
