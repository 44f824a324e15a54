"""Find a job's steps in its output: by the user's pattern, in DLIO's lines, in a progress bar, or in plain lines."""

import re
from enum import IntEnum

from feedbench.engine.telemetry.samples import Logged

_N = r"\d{1,3}(?:,\d{3}){1,4}|\d{1,15}"
# As tqdm writes a count with unit_scale, or without.
_SCALED, _SCALES = rf"\d{{1,3}}\.\d\d?[kM]?|\d{{3}}[kM]|{_N}", {"k": 10**3, "M": 10**6}
_DLIO_EPOCH = re.compile(r"Starting epoch (\d{1,9}): (\d{1,15}) steps expected")
_DLIO_BLOCK_END = re.compile(r"Ending (?:block|epoch) \d+ - (\d{1,15}) steps completed")
_DLIO_STEP = re.compile(r"Rank (\d{1,9}) step (\d{1,15}) processed")
_DLIO_EVALUATION = re.compile(r"(Starting|Ending) eval")
_BARS = (
    re.compile(rf"[|%]\s*(?P<step>{_SCALED})/(?:(?P<steps>{_SCALED})|\?) \["),
    re.compile(rf"(?<![\w.])(?P<step>{_SCALED}) ?(?:it|iter|batch|step|update)(?:e?s)? \[\d+:\d\d"),
    re.compile(rf"(?:[━╸╺]{{3}}|-{{8}})\s+(?:\d+%\s+)?(?P<step>{_N})/(?:(?P<steps>{_N})|\?|-+)(?![\w.])"),
)
_PLAIN = (
    re.compile(
        rf"(?<![\w.-])(?:global[_ ]?|train[_/])?(?:step|iter|iteration)[\"']?[ :=#\[]{{1,12}}(?P<step>{_N})(?!\w|\.\d)"
        rf"(?: ?(?:/|of) {{0,8}}(?P<steps>{_N}))?",
        re.IGNORECASE,
    ),
    re.compile(rf"(?:\bbatch[ :\[]{{1,12}}|Epoch: \[\d+\] {{0,2}}\[ {{0,8}})(?P<step>{_N}) ?/ ?(?P<steps>{_N})", re.I),
)
_EPOCH = re.compile(r"\bepoch[\"']?[ :=\[]{1,4}(\d{1,9})(?![\d.%]| *%)", re.IGNORECASE)
# What a bar or a line counts when it does not count training steps.
_OTHER_WORK = re.compile(
    r"\b(?:val\b|valid|eval|test|sanity|predict|load(?!er)|download|fetch|resolv|map\b|filter|generat|writ|sav|token"
    r"|epochs?: +\d+%)",
    re.IGNORECASE,
)
_OTHER_UNIT = re.compile(r"(?:B|examples|files?|rows?|shards?|epochs?)/s|s/(?:file|shard|epoch)")
_LINE_CHARS = 500


class Source(IntEnum):
    """A better source replaces a worse one for good."""

    NONE = 0
    PLAIN = 1
    BAR = 2
    DLIO = 3
    PATTERN = 4


class StepCounter:
    def __init__(self, pattern: str | None = None) -> None:
        self._pattern = re.compile(pattern) if pattern else None
        self._source = Source.NONE
        # It goes up whenever the steps begin to count something else.
        self._counter = 0
        self._epoch: int | None = None
        self._earlier = self._step = 0
        self._steps: int | None = None
        self._first_plain: int | None = None
        self._evaluating = self._bar_is_live = False
        # For how many more steps a count that goes back is that of a restart from a checkpoint.
        self._may_restart = 0
        # Over all epochs. Only DLIO prints each rank's own.
        self.rank_steps: dict[int, int] = {}

    def progress(self) -> Logged | None:
        if not self._source:
            return None
        steps = None if self._steps is None else self._earlier + self._steps
        return Logged(self._epoch, self._earlier + self._step, steps, counter=self._counter)

    def add_status(self, lines: list[str]) -> None:
        """Take the lines that are still being drawn. Of nested bars, the first that counts steps is the job's."""
        self._bar_is_live = False
        self._bar_is_live = any(self.add(line) for line in lines)

    def add(self, line: str) -> bool:
        """Return whether the line gave a step."""
        line = line[:_LINE_CHARS]
        if self._pattern:
            return bool((match := self._pattern.search(line)) and self._take(Source.PATTERN, match, line))
        if self._add_dlio(line):
            return True
        if match := next(filter(None, (bar.search(line) for bar in _BARS)), None):
            other = _OTHER_WORK.search(line[: match.start()]) or _OTHER_UNIT.search(line, match.end())
            # An unnamed bar below the job's own is its evaluation.
            nested = self._bar_is_live and self._step < (self._steps or 0) != _number(match, "steps")
            return not other and not nested and self._take(Source.BAR, match, line)
        match = next(filter(None, (plain.search(line) for plain in _PLAIN)), None)
        if not match or _OTHER_WORK.search(line[: match.start()]):
            return False
        if not self._source and not match["steps"]:
            # One such line may be a setting. Steps are what goes up.
            step, before = _number(match, "step") or 0, self._first_plain
            self._first_plain = step
            if before is None or step <= before:
                return False
        return self._take(Source.PLAIN, match, line)

    def _add_dlio(self, line: str) -> bool:
        if match := _DLIO_EPOCH.search(line):
            # A first epoch again is the next run of a series.
            if int(match[1]) == 1 or self._source != Source.DLIO:
                self._restart(Source.DLIO)
            self._earlier += self._step
            self._epoch, self._step, self._steps = int(match[1]), 0, int(match[2])
        elif self._source != Source.DLIO:
            return False
        elif (match := _DLIO_STEP.search(line)) and not self._evaluating:
            # It numbers a step by the epoch, or in some versions by the whole run.
            step = int(match[2]) - (self._earlier if int(match[2]) > (self._steps or 0) else 0)
            self.rank_steps[int(match[1])] = self._earlier + step
            self._step = max(self._step, step)
        elif match := _DLIO_BLOCK_END.search(line):
            self._step = int(match[1])
        elif match := _DLIO_EVALUATION.search(line):
            self._evaluating = match[1] == "Starting"
        return True

    def expect_a_restart(self) -> None:
        """A process has failed. The others may make a step or two before they notice."""
        self._may_restart = 3

    def _take(self, source: Source, match: re.Match[str], line: str) -> bool:
        step, steps = _number(match, "step"), _number(match, "steps")
        if step is None or source < self._source:
            return False
        epoch = int(named[1]) if (named := _EPOCH.search(line[: match.start()])) else None
        passed = epoch - self._epoch if epoch is not None and self._epoch is not None else 0
        if source > self._source or (source == Source.BAR and steps != self._steps and epoch is None):
            self._restart(source)
        elif self._may_restart and passed <= 0 and (passed or step < self._step - 2) and self._step != self._steps:
            self._earlier, self._may_restart = max(0, self._earlier + passed * (self._steps or 0)), 0
        elif passed < 0 or (not passed and self._step - 2 <= step < self._step):
            # Another rank's line, which is a little behind.
            return True
        elif step < self._step or (passed and source == Source.BAR):
            # The count has begun again. Short epochs may have gone by unseen.
            self._earlier += (self._steps or self._step) * max(1, passed)
        self._may_restart -= self._may_restart and step > self._step
        self._epoch, self._step, self._steps = epoch, step, steps
        return True

    def _restart(self, source: Source) -> None:
        self._source, self._counter, self._earlier, self._step = source, self._counter + 1, 0, 0


def _number(match: re.Match[str], group: str) -> int | None:
    text = (match.groupdict().get(group) or "").replace(",", "").strip()
    if not (number := re.fullmatch(r"(\d{1,15})(\.\d+)?([kM]?)", text)):
        return None
    return round(float(text.rstrip("kM")) * _SCALES.get(number[3], 1))


def names_other_work(line: str) -> bool:
    return bool(_OTHER_WORK.search(line))
