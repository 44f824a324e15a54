"""Each rank's own lines, from output that a launcher has labelled.

mpiexec and mpirun label every piece that they receive, and Python writes a stack in many small pieces. So a line
may hold several labels, of several ranks.
"""

import re
from collections.abc import Iterator

FATAL, TRACEBACK = "Fatal Python error: ", "Traceback (most recent call last):"
_LINE_CHARS, _LABELLED_CHARS = 2000, 20_000

# srun -l and torchrun --tee label whole lines. torch labels a traceback's with the rank, after any launcher's label.
_WHOLE = re.compile(r"\[default(\d{1,9})\]:| *(\d{1,9}): ")
_TORCH = re.compile(r"\[rank(\d{1,9})\]: ?")
# A bar leaves its line unfinished, so a stack begins in the middle of it.
_AFTER_A_BAR = re.compile(rf"(?<=\S)(?<!Original) *(?:\[rank(\d{{1,9}})\]: )?(?={FATAL}|{re.escape(TRACEBACK)})")
_MPICH = re.compile(r"\[(\d{1,9})\] ")
_OPEN_MPI = re.compile(r"\[\d+,(\d{1,9})\]<std\w+>:")

# MPICH's label looks like a subscript. Inside a line it counts only where Python's pieces end or begin:
# after an indent, an exception's name or a part of a frame, and before a line's end or a stack's next line.
_UNFINISHED = re.compile(rf"[ ^~]*|[\w.]+(: )?|(  File |{FATAL}|Current thread|Thread 0x|Extension modules).*")
_BEGINNING = re.compile(rf"$| *\[\d+\] | +[^ #=]|{FATAL}|{re.escape(TRACEBACK)}|[\w.]*(Error|Exception)\b")


class RankLines:
    def __init__(self) -> None:
        self._unfinished: dict[int, str] = {}

    def add(self, line: str) -> list[tuple[int | None, str]]:
        """Return the lines that this one completes, without labels, each with its rank if that is known."""
        found: list[tuple[int | None, str]]
        if first := _MPICH.match(line) or _OPEN_MPI.match(line):
            found = list(self._untangled(line[:_LABELLED_CHARS], first))
            # From version 5 its label ends in a space.
            if first.re is _OPEN_MPI:
                found = [(rank, text.removeprefix(" ")) for rank, text in found]
        elif first := _WHOLE.match(line):
            found = [(int(first[1] or first[2]), line[first.end() :])]
        elif not _TORCH.match(line) and (after := _AFTER_A_BAR.search(line[:_LINE_CHARS])):
            found = [(None, line[: after.start()]), (int(after[1]) if after[1] else None, line[after.end() :])]
        else:
            found = [(None, line)]
        return [_without_torchs_label(rank, text[:_LINE_CHARS]) for rank, text in found]

    def _untangled(self, line: str, first: re.Match[str]) -> Iterator[tuple[int, str]]:
        rank, start = int(first[1]), first.end()
        for label in first.re.finditer(line, start):
            text, following = self._joined(rank, line[start : label.start()]), int(label[1])
            goes_on = first.re is _OPEN_MPI or _UNFINISHED.fullmatch(text)
            cut_into = following != rank and following in self._unfinished
            if not (goes_on or cut_into or _BEGINNING.match(line, label.end())):
                continue
            if goes_on or following == rank:
                self._unfinished[rank] = text[:_LINE_CHARS]
            else:
                self._unfinished.pop(rank, None)
                yield rank, text
            rank, start = following, label.end()
        yield rank, self._joined(rank, line[start:])
        self._unfinished.pop(rank, None)

    def _joined(self, rank: int, piece: str) -> str:
        """Join a piece to a rank's unfinished line. A stack starts a line of its own."""
        return piece if piece.startswith((FATAL, TRACEBACK)) else self._unfinished.get(rank, "") + piece


def _without_torchs_label(rank: int | None, text: str) -> tuple[int | None, str]:
    return (int(label[1]), text[label.end() :]) if (label := _TORCH.match(text)) else (rank, text)
