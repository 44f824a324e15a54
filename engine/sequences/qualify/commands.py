"""Write the options of one of a qualification's runs as the command that repeats it."""

import json
import shlex

from feedbench.engine import jobs
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.system import secrets

# These say where a result goes and when the budget ends, and change no load.
_LEFT_OUT = ("results_dir", "label", "time_limit")


def of_run(options: RunOptions) -> str:
    command = jobs.load_named(options.job).start_command
    words = [command.family, command.verb, *([command.rank_flags[0], str(options.ranks)] if options.ranks else ())]
    for field, option in options.declared().items():
        value = getattr(options, field)
        if option.set in command.option_sets and field not in _LEFT_OUT and value != option.default:
            words += [option.flag, *value] if option.shape == "pairs" else option.to_words(option.to_text(value))
    return shlex.join(["feedbench", *secrets.redact_own_command(words)])


def of_mix(groups: dict[str, RunOptions], duration_s: float) -> str:
    tree = {name: _settings(options) for name, options in groups.items()}
    return f"echo {shlex.quote(json.dumps({'duration': duration_s, 'groups': tree}))} | feedbench mix /dev/stdin"


def _settings(options: RunOptions) -> dict[str, object]:
    sets = (*jobs.load_named(options.job).start_command.option_sets, "ranks")
    found: dict[str, object] = {"job": options.job}
    for field, option in options.declared().items():
        value = getattr(options, field)
        if option.set in sets and field not in (*_LEFT_OUT, "duration") and value != option.default:
            found[option.name] = secrets.redact(option.to_text(value), ())
    return found
