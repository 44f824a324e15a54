"""Edition 3.0's "jpeg": raw bytes with no header, so nothing in a file says how long it should be."""

import math

from feedbench.workloads.formats.base import Format, Out


class Jpeg(Format):
    def size(self, index: int) -> int:
        return math.prod(self.shape(index))

    def write(self, index: int, out: Out) -> None:
        out.skip(self.size(index))
