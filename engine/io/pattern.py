"""One kind of request, made again and again at places that follow from a count.

Lanes take *turns* from one counter. A turn has a place, which is a stretch of the data or the number of a file, and
makes `per_turn` requests there. The native engine reads these constants when it is loaded.
"""

from typing import NamedTuple

# A plain stat may be answered by the client. ASKING_SERVER is one that tells it to ask the server.
READING, WRITING, CREATING, STATTING, ASKING_SERVER, DELETING = range(6)
NEVER = 2**62


class Names(NamedTuple):
    """The names of numbered empty files, which are dealt out to so many folders."""

    folder_stem: bytes = b""
    file_stem: bytes = b""
    folders: int = 1

    def folder(self, number: int) -> bytes:
        return b"%s%d" % (self.folder_stem, number % self.folders)

    def file(self, number: int) -> bytes:
        return b"%s/%s%d" % (self.folder(number), self.file_stem, number)


class Pattern(NamedTuple):
    operation: int
    request_bytes: int = 0
    per_turn: int = 1
    # Turns go round this many places, in order unless they are shuffled.
    places: int = NEVER
    shuffled: bool = False
    # It ends before this turn, and begins no request after this time on the monotonic clock.
    last_turn: int = NEVER
    until_ns: int = NEVER
    # With an interval, turn N is due N intervals after turn 0, and its latency counts from then, however late it is.
    first_due_ns: int = 0
    every_ns: int = 0
    # The salt plus the turn chooses a shuffled place, and is the version of the bytes that are written.
    salt: int = 0
    names: Names = Names()
