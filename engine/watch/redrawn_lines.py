"""Separate a job's finished lines from those that it is still redrawing, such as a progress bar.

This follows only the few terminal controls that tqdm and Rich use: back to the line's start, erase, and up.
"""

import re

_PIECES = re.compile(r"(\r|\n|\x1b\[\d*[AF]|\x1b\[[012]?K)")
_CONTROLS = re.compile(r"\r|\x1b\[\d*[AFK]")
_MOST_ROWS = 50
_LONGEST_ROW = 1 << 20
_NO_TEXT = re.compile(r"(?:\x1b\[[0-9;?]*[A-Za-z])*")


class RedrawnLines:
    def __init__(self) -> None:
        # What may still change. The cursor is on one of these.
        self.rows = [""]
        self._at = 0
        # The next text replaces the row.
        self._returned = False
        # How many rows the job went up at its last redraw, and how many lines it has ended since.
        self._reach = self._ended = 0

    def add(self, text: str) -> str:
        """Return the lines that can no longer change."""
        if len(self.rows) == 1 and not self._returned and not self._reach and not _CONTROLS.search(text):
            finished, end, self.rows[0] = (self.rows[0] + text).rpartition("\n")
            return finished + end + (self.rest() if len(self.rows[0]) > _LONGEST_ROW else "")
        done, climbed = [], 0
        for piece in filter(None, _PIECES.split(text)):
            if piece == "\n":
                climbed = 0
                done += self._new_line()
            elif piece == "\r":
                self._returned = True
                # A bar's line is held for a moment, because a nested bar ends it and then comes back.
                self._reach, self._ended = max(self._reach, 1), 0
            elif not _CONTROLS.match(piece):
                self._write(piece)
            elif piece.endswith("K"):
                self.rows[self._at] = "" if self._returned or "2" in piece else self.rows[self._at]
            else:
                climbed += (count := min(int(piece[2:-1][:4] or 1), _MOST_ROWS))
                self._go_up(count, climbed)
        return "".join(done)

    def settle(self) -> str:
        """Call this when the job has been quiet for a while. Return the lines above the cursor."""
        self._reach = 0
        return "".join(self._release(self._at))

    def rest(self) -> str:
        text, self.rows, self._at = "\n".join(self.rows), [""], 0
        return text

    def _write(self, text: str) -> None:
        replaces = self._returned and not _NO_TEXT.fullmatch(text)
        self.rows[self._at] = (text if replaces else self.rows[self._at] + text)[:_LONGEST_ROW]
        self._returned &= not replaces

    def _new_line(self) -> list[str]:
        self._at, self._ended, self._returned = self._at + 1, self._ended + 1, True
        if self._at == len(self.rows):
            self.rows.append("")
            self._returned = False
        if self._ended > self._reach + 1:
            self._reach = 0
        return self._release(self._at - self._reach)

    def _go_up(self, count: int, climbed: int) -> None:
        # Rows that were given out already are drawn anew.
        self.rows[:0] = [""] * (count - self._at)
        self._at, self._returned = max(0, self._at - count), True
        self._reach, self._ended = min(max(self._reach, climbed), _MOST_ROWS), 0

    def _release(self, count: int) -> list[str]:
        done = [f"{row}\n" for row in self.rows[: max(0, count)]]
        del self.rows[: len(done)]
        self._at -= len(done)
        return done
