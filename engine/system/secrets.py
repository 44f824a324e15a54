"""Blanking secrets in commands and in a job's output, before either is stored or shown.

This is best effort: a secret is known by its value, by its name, by its place in a URL or a header, or by its
issuer's prefix.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

BLANK = "[redacted]"
# Takes the known values to the output copier, which must not get them on its command line.
HIDDEN_VARIABLE = "FEEDBENCH_HIDDEN"

# Whatever has one of these names is a secret.
_SURE = r"secret|password|passwd|passphrase|[_-]pwd|(?:access|api|account|private)[_-]?key"
# These also name word pieces, dictionary keys and files, so there the value has to look like a secret too.
_LIKELY = r"token|key|credentials?|auth|[_-]pass|[_-]pat"
# A name may go on after its telling word, as in API_KEY_PROD and DB_PASSWORD_2.
_NAME = (
    rf"(?:(?P<sure>{_SURE})|{_LIKELY})(?:[_-]?(?:access|key|id)){{0,2}}(?P<rest>\d{{1,3}}|(?:_[a-z\d]{{1,20}}){{1,4}})?"
)
_IS_NAME = re.compile(rf"{_NAME}$", re.IGNORECASE)
# The quotes of JSON that is inside a JSON string have a backslash.
_VALUE = r"""(?P<value>\\"(?:(?!\\")[^\n])*\\"|"[^"\n]*"|'[^'\n]*'|[^\s,;&}"']+)"""
# Each pattern has the words without which it cannot match, because a job may print faster than the patterns can read.
_NAME_WORDS = ("secret", "pass", "pwd", "key", "token", "credential", "auth", "_pat", "-pat")
_PEM_START = r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----"
_FORMS = (
    (("authorization",), r"""(?P<sure>authorization)["']?\s*[:=]\s*["']?\w+ (?P<value>[\w.~+/=:-]+)"""),
    (("cookie",), r"""\b(?P<sure>cookie)["']?\s*:\s*["']?(?P<value>[\w.-]+=[^\r\n"']+)"""),
    (("private key-",), rf"(?P<sure>{_PEM_START})\s*(?P<value>(?:[\w+/=]{{4,}}(?:\s|\\n)*)++)"),
    (
        ("hooks.", "webhook"),
        r"(?P<sure>://)(?:hooks\.slack\.com/\w+|[\w.-]+/(?:api/)?webhook\w*)/(?P<value>[\w/@.-]{16,})",
    ),
    (("sk-",), r"(?<![\w-])(?P<value>sk-(?=[\w-]*\d)[\w-]{20,})"),
    (("bearer",), r"\bbearer (?P<value>[\w.~+/=-]+)"),
    (("sig", "credential="), r"[?&;](?P<sure>(?:x-\w+-)?(?:signature|credential)|sig)=(?P<value>[^\s&\"']+)"),
    # A password may hold slashes and @. What follows a colon and is only a number is a port.
    (("@",), r"(?P<sure>://)[^\s/:@]{0,200}:(?!\d+/)(?P<value>[^\s@]{1,200}(?:@[^\s@/]{0,200})*)@"),
    (("@",), r"://(?P<value>[^\s/:@]{16,200})(?::[^\s@/]*)?@"),
    (("-u",), r"(?<!\S)(?P<sure>-u|--user)[ =]['\"]?[^\s:]+:(?!\d+(?!\S))(?P<value>[^\s'\"]+)"),
    (_NAME_WORDS, rf"""{_NAME}\\?["']?[ \t]*[:=][ \t]*{_VALUE}"""),
    (_NAME_WORDS, rf"(?<!\S)--?[\w.-]{{0,40}}?{_NAME}[ \t]+(?!-){_VALUE}"),
    (
        ("hf_", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "akia", "asia", "xox"),
        r"\b(?P<value>(?:hf|gh[pos]|github_pat)_[a-z0-9]{20}\w*|(?:glpat|xox[bp])-[\w-]{20,}|(?-i:A[KS]IA[A-Z0-9]{16}))",
    ),
)
# A number, a path, a file's name, or a tokenizer's special token.
_HARMLESS = re.compile(r"[\d.,e+-]+|[~.]*/[\w./-]*|[\w/.-]+\.(?:json|pem|txt|ya?ml)|[<\[$].*")
# A shorter value would blank ordinary words wherever they stand.
_SHORTEST = 6
_COLOUR = r"\x1b\[[\d;:]*[mK]"
# With these, a launcher sets a variable as NAME VALUE.
_SETS_VARIABLE = ("-genv", "-env")


def known_values(environment: Mapping[str, str], command: Sequence[str]) -> list[str]:
    """Collect the secrets that may turn up with no name beside them, longest first, as one may hold another."""
    # One word may be a launcher's flags, or a shell's command.
    words = [piece.strip("'\"") for word in command for piece in word.split()]
    named = [*environment.items(), *(word.partition("=")[::2] for word in command if " " not in word)]
    named += [(flag, value) for flag, value in pairwise(command) if flag.startswith("-")]
    named += [pair for flag, pair in zip(words, pairwise(words[1:]), strict=False) if flag.endswith(_SETS_VARIABLE)]
    found = {value for name, value in named if _is_named_secret(name, value)}
    found |= {match["value"].strip("'\"") for text in (*environment.values(), *command) for match in _matches(text)}
    found |= {value.partition(":")[2] for flag, value in pairwise(command) if flag in ("-u", "--user")}
    # Output is blanked a line at a time.
    found |= {line.strip() for value in found for line in value.splitlines()}
    return sorted((value for value in found if len(value) >= _SHORTEST), key=len, reverse=True)


def redact(text: str, values: Sequence[str]) -> str:
    if "\x1b" in text:
        text = "".join(_without_hiding_colour(line, values) for line in text.splitlines(keepends=True))
    return _redact_plain(text, values)


class Stream:
    """Blanks text that comes in pieces of whole lines, of which a private key may span several."""

    def __init__(self, values: Sequence[str]) -> None:
        self._values, self._open_key = values, ""

    def redact(self, text: str) -> str:
        start, self._open_key = self._open_key, ""
        if "PRIVATE KEY-" in (text := start + text):
            unended = re.search(rf"({_PEM_START})[\w\s+/=]*+\Z", text)
            self._open_key = f"{unended[1]}\n" if unended else ""
        return redact(text, self._values).removeprefix(start)


def redact_command(command: Sequence[str], values: Sequence[str]) -> tuple[str, ...]:
    shown = (word.encode(errors="replace").decode() for word in command)
    return tuple(
        BLANK if before.startswith("-") and _is_named_secret(before, word) else redact(word, values)
        for before, word in zip(("", *command), shown, strict=False)
    )


def redact_values(pairs: Mapping[str, str]) -> dict[str, str]:
    return {key: BLANK if _is_named_secret(key, text) else redact(text, ()) for key, text in pairs.items()}


def shown_command(command: Sequence[str]) -> tuple[str, ...]:
    """Blank the secrets in a command, those that this process's environment holds included."""
    return redact_command(command, known_values(os.environ, command))


def redact_own_command(words: Sequence[str]) -> tuple[str, ...]:
    """Blank a command that we made. Only the launcher's flags in it are the user's, and can set a secret."""
    return redact_command(words, known_values({}, words))


def _redact_plain(text: str, values: Sequence[str]) -> str:
    for value in values:
        text = text.replace(value, BLANK)
    for pattern in _patterns_for(text):
        text = pattern.sub(_blanked, text)
    return text


def _without_hiding_colour(line: str, values: Sequence[str]) -> str:
    """Take the colour out of a line that has a secret, because a colour code may part it from its name."""
    plain = re.sub(_COLOUR, "", line)
    return line if plain == line or _redact_plain(plain, values) == plain else plain


def _patterns_for(text: str) -> Iterator[re.Pattern[str]]:
    lowered = text.lower()
    # Compiled on first use, because most processes need none of them.
    return (re.compile(pattern, re.IGNORECASE) for words, pattern in _FORMS if any(word in lowered for word in words))


def _matches(text: str) -> Iterator[re.Match[str]]:
    return (match for pattern in _patterns_for(text) for match in pattern.finditer(text) if _is_secret(match))


def _is_named_secret(name: str, value: str) -> bool:
    found = _IS_NAME.search(name)
    # The word after a flag may be the next flag.
    return bool(found and value and not re.match(r"--\w", value) and _fits(found, value))


def _is_secret(match: re.Match[str]) -> bool:
    value = match["value"].strip("\\'\"")
    return not value.startswith("$") and _fits(match, value)


def _fits(name: re.Match[str], value: str) -> bool:
    """Say whether a value is a secret, given the name or the place that it was found by."""
    if not (parts := name.groupdict()).get("sure"):
        return _looks_secret(value)
    # PASSWORD_FILE and SECRET_MIN_LENGTH only speak of a secret.
    return not parts.get("rest") or (len(value) >= _SHORTEST and not _HARMLESS.fullmatch(value))


def _looks_secret(value: str) -> bool:
    # Lower-case words joined by underscores, as in `key=attention_mask`, are names.
    if _HARMLESS.fullmatch(value) or re.fullmatch(r"[a-z]{1,12}(?:[_./ ][a-z]{1,12}|\.\d{1,3})*", value):
        return False
    return len(value) >= 12 or (len(value) >= 8 and bool(re.search(r"[\d-]", value)))


def _blanked(match: re.Match[str]) -> str:
    if not _is_secret(match):
        return match[0]
    return match.string[match.start() : match.start("value")] + BLANK + match.string[match.end("value") : match.end()]
