"""What every back end provides. All fail with OSError, and only something that is absent with FileNotFoundError."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.counter_page import CounterPage
from feedbench.workloads import manifest
from feedbench.workloads.manifest import Manifest
from feedbench.workloads.units import MIB

if TYPE_CHECKING:
    from feedbench.engine.storage.target import Target

Handle = TypeVar("Handle")
Sink = Callable[[memoryview], None]
# A request to an object store is given up after this long without a connection, without a byte, and in all.
CONNECT_S, SILENCE_S, LONGEST_REQUEST_S = 5, 15, 600


class Version(NamedTuple):
    size: int
    # It changes when the content does.
    stamp: str


class Parts(NamedTuple):
    """How a large object is uploaded."""

    size: int = 8 * MIB
    at_once: int = 4


class Caller(NamedTuple):
    """Who uses a store. The default is a process that only takes a look at it."""

    rank: int = 0
    ranks_here: int = 1
    # Only a rank has one.
    page: CounterPage | None = None
    parts: Parts = Parts()


class Source(ABC, Generic[Handle]):
    """Reads the files of one folder. Names are relative to it, and in bytes, which is the cheapest way to open one."""

    # A request's offset and length must be multiples of this. It is above 1 only with direct I/O.
    alignment = 1
    # Otherwise `open` and `close` ask nothing of the storage.
    opens_files = True

    @abstractmethod
    def open(self, name: bytes) -> Handle: ...

    @abstractmethod
    def close(self, file: Handle) -> None: ...

    def evict(self, file: Handle, start: int = 0, stop: int = 0) -> None:
        """Remove a range from the page cache, if there is one and the plan says so. A `stop` of 0 is the file's end."""
        return

    @abstractmethod
    def size(self, file: Handle, then_reading: int = 0) -> int:
        """Return a file's size. Its first `then_reading` bytes will be read next, so one request may serve both."""

    @abstractmethod
    def read(self, file: Handle, target: memoryview, offset: int, keep: bool) -> int:
        """Make one request, and return its bytes' count. Without `keep`, nobody will look at `target`."""


class Folder(Source[Handle]):
    @abstractmethod
    def version(self, name: bytes) -> Version | None: ...


class Store(ABC):
    """For what is done once or seldom, by whole paths."""

    @abstractmethod
    def folder(self, path: str) -> Folder[Any]: ...

    @abstractmethod
    def size(self, path: str) -> int | None: ...

    @abstractmethod
    def load(self, path: str, most: int | None = None) -> bytes | None: ...

    @abstractmethod
    def save(self, path: str, data: bytes) -> None: ...

    @abstractmethod
    def save_new(self, path: str, data: bytes) -> None:
        """Make a file, or raise FileExistsError. Of several callers at once, only one succeeds."""

    @abstractmethod
    def remove(self, path: str) -> None: ...

    @abstractmethod
    def files_below(self, path: str) -> Iterator[str]:
        """Yield the path of each regular file at any depth below a folder. Links are not followed."""

    @abstractmethod
    def first_names(self, path: str, most: int) -> list[str]:
        """Return some of a folder's entries, in no order. This never lists all of a large one."""

    @abstractmethod
    def is_folder(self, path: str) -> bool: ...

    @abstractmethod
    def make_folder(self, path: str) -> None: ...

    def manifest(self, path: str) -> Manifest | None:
        return manifest.decode(self.load(path, 1 << 24), path)

    def remove_if_empty(self, path: str) -> None:
        """Remove a folder that holds nothing. Only a file system has such folders."""
        return

    def is_special(self, path: str) -> bool:
        """Say whether something other than a regular file is there, such as a link or a pipe."""
        return False


class Backend(ABC):
    """One kind of storage, and what it can do. The defaults are a mounted file system's."""

    name: str
    # The word for it on mlpstorage's command line, if that has one.
    official_name: str | None = None
    # It is in the mount table, tells its free space and inodes, and a request waits for it in the kernel.
    is_mounted = True
    has_page_cache = has_direct_io = has_locks = True
    # A file is written by one request, which is answered at its end and must be aborted if the run stops.
    uploads = False
    # Its names for the operations that a counter page has histograms of.
    operations = counter_page.OPERATIONS
    # How many requests DLIO keeps in flight for each reader.
    usual_depth = 1

    @abstractmethod
    def open(self, target: "Target", caller: Caller) -> Store: ...

    @abstractmethod
    def settled(self, target: "Target") -> "Target":
        """Return the target with the settings for reaching it, as this host's environment gives them."""

    def variables(self, target: "Target") -> dict[str, str]:
        return {}

    def split(self, location: str) -> tuple[str, str]:
        """Split a location into its bucket, which a path lacks, and the rest."""
        return "", location

    def official_settings(self, target: "Target") -> dict[str, str]:
        """Return what mlpstorage needs in its .env file besides the keys."""
        return {}
