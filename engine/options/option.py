"""How one option is spelled as a flag, and written as text in a saved plan or the planner's form."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from feedbench.workloads import params

# value: one word. switch: on when given. toggle: --NAME or --no-NAME. words: several words after one flag.
# list and pairs: names, or KEY=VALUE words, from any number of flags. repeated: one name for each use of the flag.
# text: one line of text for each use of the flag. exclusive: each choice is a flag of its own.
Shape = Literal["value", "switch", "toggle", "words", "list", "pairs", "repeated", "text", "exclusive"]


class Option(NamedTuple):
    # A command takes whole sets of options.
    set: str
    help: str
    parse: Callable[[str], Any] = str
    shape: Shape = "value"
    aliases: tuple[str, ...] = ()
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    # With a label, the planner's form has a field for it. `fixed` marks one that the CLOSED rules leave no choice in.
    label: str | None = None
    fixed: bool = False
    # Whether a saved plan can hold it.
    saved: bool = True
    # Writes a value as text that `parse` reads back.
    show: Callable[[Any], str] = params.text
    # The end of the name of mlpstorage's environment variable for it.
    variable: str | None = None
    # The flag, less its dashes. It defaults to the field's name.
    name: str = ""
    # `RunOptions.declared` takes this from the field.
    default: Any = None

    @property
    def flag(self) -> str:
        return f"--{self.name}"

    @property
    def is_yes_or_no(self) -> bool:
        return self.shape in ("switch", "toggle")

    @property
    def is_list(self) -> bool:
        return self.shape in ("words", "list", "repeated")

    def from_text(self, text: str) -> Any:
        if self.is_yes_or_no:
            return text == "yes"
        if self.shape in ("words", "list"):
            return tuple(text.split())
        if self.shape == "repeated":
            return tuple(text.replace(",", " ").split())
        if self.choices and text not in self.choices:
            raise ValueError(f"{text!r} is not one of {', '.join(self.choices)}")
        return (text,) if self.shape == "text" else self.parse(text)

    def to_text(self, value: Any) -> str:
        if self.is_yes_or_no:
            return "yes" if value else "no"
        return " ".join(value) if isinstance(value, tuple) else self.show(value)

    def to_words(self, text: str) -> list[str]:
        """Return the command-line words that set this option to a saved plan's text."""
        match self.shape:
            case "switch":
                return [self.flag] if text == "yes" else []
            case "toggle":
                return [self.flag if text == "yes" else f"--no-{self.name}"]
            case "exclusive":
                return [f"--{text}"]
            case "words" | "list":
                return [self.flag, *text.split()]
            case "repeated":
                return [f"{self.flag}={word}" for word in self.from_text(text)]
        return [f"{self.flag}={text}"] if text.startswith("-") else [self.flag, text]
