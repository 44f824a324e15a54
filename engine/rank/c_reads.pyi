from feedbench.engine.rank.files import FileEntry

# The buffer, the size of a fold or 0, and the meter's slot and histogram.
Target = tuple[memoryview, int, memoryview, memoryview]

def read_range(target: Target, fd: int, start: int, stop: int, /) -> int:
    """Returns the byte reached, which is before `stop` if the file is short."""

def read_files(target: Target, folder_fd: int, files: list[FileEntry], /) -> tuple[int, int, int, int] | None:
    """Stops at a file that fails or is short, and returns its index, an errno or 0, the byte reached, and its end."""
