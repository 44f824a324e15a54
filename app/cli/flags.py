"""Turn the declared options into flags, and parsed flags back into `RunOptions`."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from feedbench.engine.options import values
from feedbench.engine.options.run_options import RunOptions
from feedbench.workloads.errors import Refusal
from feedbench.workloads.words import sentence

RUN_HELP = "an id, any part of one that no other run's has, a run folder, or a sequence's id"

_BY_SHAPE: dict[str, dict[str, Any]] = {
    "value": {},
    "switch": {"action": "store_true"},
    "toggle": {"action": argparse.BooleanOptionalAction},
    "words": {"nargs": "+"},
    "list": {"nargs": "+", "action": "extend"},
    "pairs": {"nargs": "+", "action": "extend"},
    "repeated": {"action": "append"},
    "text": {"action": "append"},
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would stop working when a flag is added.
        super().__init__(allow_abbrev=False, **options)
        self.flag = self.add_argument
        self.options_type = RunOptions
        self._later: Callable[[Parser], None] | None = None

    def takes(self, options_type: type[RunOptions]) -> None:
        self.options_type = options_type
        self.set_defaults(options_type=options_type)

    def when_used(self, add_flags: "Callable[[Parser], None]") -> None:
        """Adding every command's flags takes a quarter of the start-up, and a command line needs one command's."""
        self._later = add_flags

    def complete(self) -> None:
        """Add the flags that were put off, here and in every command below."""
        self._catch_up()
        for action in self._actions:
            if isinstance(action, argparse._SubParsersAction):
                for child in action.choices.values():
                    child.complete()

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._catch_up()
        return super().parse_known_args(args, namespace)

    def _catch_up(self) -> None:
        add_flags, self._later = self._later, None
        if add_flags:
            add_flags(self)

    def error(self, message: str) -> NoReturn:
        raise Refusal(f"{sentence(message)} See `{self.prog} --help`.")

    def switch(self, *names: str, help: str) -> None:
        self.flag(*names, action="store_true", help=help)

    def knows(self, flag: str) -> bool:
        return flag in self._option_string_actions

    def actions(self) -> list[argparse.Action]:
        return self._actions

    def commands(self, required: bool = True) -> None:
        self._commands = self.add_subparsers(metavar="COMMAND", required=required)

    def command(self, name: str, summary: str, handler: str | None = None, **defaults: Any) -> "Parser":
        """Add a command. `handler` names a module beside this one and a function in it."""
        child: Parser = self._commands.add_parser(name, help=summary, description=sentence(summary))
        if handler:
            child.set_defaults(handler=handler, **defaults)
            output_flags(child, argparse.SUPPRESS)
        return child


def option_flags(parser: Parser, option_sets: Sequence[str], models: Sequence[str] = ()) -> None:
    """Add a flag for each of the command's options that is in one of these sets."""
    for name in option_sets:
        for field, option in parser.options_type.declared().items():
            if option.set == name:
                option_flag(parser, field, help=f"{option.help}: {', '.join(models)}" if field == "model" else None)


def option_flag(parser: Parser, field: str, *names: str, help: str | None = None) -> None:
    default = (option := parser.options_type.declared()[field]).default
    if option.shape == "exclusive":
        for choice in option.choices:
            text = option.help.replace("this division", choice.upper())
            parser.flag(f"--{choice}", action="store_const", const=choice, dest=field, help=text)
        return
    settings: dict[str, Any] = _BY_SHAPE[option.shape] | {
        "default": list(default) if isinstance(default, tuple) else default
    }
    if not option.is_yes_or_no:
        settings |= {"type": typed(option.parse), "metavar": option.metavar, "choices": option.choices or None}
    # argparse takes a percent sign in a help text for a format.
    text = (help or option.help).replace("%", "%%")
    parser.flag(*(names or (option.flag, *option.aliases)), dest=field, help=text, **settings)


def typed(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Keep a parser's own message, which argparse would replace with "invalid value"."""

    def parse_flag(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_flag


def options_from(args: argparse.Namespace) -> Any:
    """Return the options of the command, of the type that its parser takes."""
    options = args.options_type.among(vars(args))
    # mlpstorage's variables count where its flags do.
    return options.with_variables() if "plan" in args else options


def path_flag(parser: Parser, *names: str, **settings: Any) -> None:
    parser.flag(*names, type=typed(values.path), **settings)


def with_run(parser: Parser) -> Parser:
    parser.flag("run", nargs="?", metavar="RUN", help=f"{RUN_HELP} (default: the latest)")
    return parser


def start_flags(parser: Parser) -> None:
    parser.switch("--detach", help="start the run and return")
    prometheus_flag(parser)
    view_flags(parser)


def prometheus_flag(parser: Parser) -> None:
    text = "serve the run's metrics at /metrics, on loopback unless a host is named"
    parser.flag("--prometheus", type=typed(values.listening_address), metavar="[HOST:]PORT", help=text)


def view_flags(parser: Parser) -> None:
    parser.switch("--all-ranks", help="list every rank in --json, not the worst 256")
    ascii_flag(parser)


def ascii_flag(parser: Parser) -> None:
    parser.flag("--ascii", action="store_true", default=argparse.SUPPRESS, help="draw the console in ASCII only")


def output_flags(parser: Parser, default: object) -> None:
    parser.flag("--batch", action="store_true", default=default, help="print plain lines; never open the console")
    parser.flag("--json", action="store_true", default=default, help="print one JSON object a line")
    log_help = "also print the log that a bug report needs; implies --batch"
    parser.flag("--verbose", action="store_true", default=default, help=log_help)
