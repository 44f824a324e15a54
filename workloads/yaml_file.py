"""YAML that people wrote or that DLIO saved."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from feedbench.workloads import text_file
from feedbench.workloads.errors import Refusal

# YAML's ways to give no value.
EMPTY = ("", "null", "Null", "NULL", "~")
_MAX_DEPTH = 6
_MAX_KEYS = 10_000
# Keys, values and list items, with each alias counted as all that it stands for.
_MAX_NODES = 40_000


class _Loader(yaml.BaseLoader):
    """Every value stays text. YAML's own guesses would turn `off` into false and `1e6` into a string anyway."""

    def __init__(self, text: str, path: Path) -> None:
        super().__init__(text)
        self._path, self._nodes = path, 0
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        before, node = self._nodes, super().compose_node(parent, index)
        # An alias gives a node that has been seen before.
        self._nodes += self._sizes.get(node, 1)
        self._sizes.setdefault(node, self._nodes - before)
        if self._nodes > _MAX_NODES:
            raise Refusal(
                f"{self._path} holds more than {_MAX_NODES:,} keys and values, with its aliases written out. "
                "Check that it is a settings file."
            )
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        lines: dict[str, int] = {}
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            name, line = key.value.lower().replace("-", "_"), key.start_mark.line + 1
            if name in lines:
                raise Refusal(
                    f"In {self._path}, `{key.value}` is there twice, on lines {lines[name]} and {line}. "
                    "Merge the two, or remove one."
                )
            lines[name] = line
        return super().construct_mapping(node, deep)


def load(path: Path) -> dict[str, Any]:
    return parse(text_file.read(path), path)


def parse(text: str, path: Path) -> dict[str, Any]:
    try:
        tree = _Loader(text, path).get_single_data()
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        hint += " It holds no-break spaces, as text from a web page can. Type them again." * ("\xa0" in text)
        raise Refusal(f"{path}{line} is not valid YAML: {error.problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        raise Refusal(f"{path} holds the control character {error.character:#04x}. Remove it.") from None
    except RecursionError:
        raise Refusal(f"{path} nests too deeply to be a settings file.") from None
    if not isinstance(tree, dict) or not tree:
        raise Refusal(f"{path} holds no settings. It should have lines such as `key: value`.")
    return tree


def flatten(tree: dict[str, Any], path: Path, keeps_empty: bool = False) -> dict[str, Any]:
    """Put a tree's values under dotted keys. Lists stay lists, and empty values are usually left out."""
    flat: dict[str, Any] = {}
    for count, (key, value) in enumerate(_leaves(tree, "", path)):
        if count > _MAX_KEYS:
            raise Refusal(f"{path} has more than {_MAX_KEYS:,} settings.")
        if key in flat:
            raise Refusal(f"In {path}, {key} is set twice. Remove one.")
        if keeps_empty or value not in EMPTY:
            flat[key] = value
    return flat


def _leaves(tree: dict[str, Any], prefix: str, path: Path) -> Iterator[tuple[str, Any]]:
    if prefix.count(".") > _MAX_DEPTH:
        raise Refusal(f"{path} nests too deeply at {prefix.rstrip('.')}.")
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key.lower()}.", path)
        else:
            yield prefix + key.lower(), value
