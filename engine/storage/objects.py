"""Object storage, through obstore."""

import contextlib
import errno
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import Full, Queue

import obstore

from feedbench.engine.storage import object_errors
from feedbench.engine.storage.base import Caller, Folder, Sink, Store, Version
from feedbench.engine.storage.object_backend import Route
from feedbench.engine.storage.object_client import ERRORS, ObjectClient
from feedbench.engine.storage.object_waits import awaited
from feedbench.engine.storage.target import Target
from feedbench.engine.system.linux import sigterm_raised
from feedbench.workloads.units import KIB, MIB

_PARTS_LAND_S = 5
# S3 takes no more parts than this, and other stores take at least as many.
_MOST_PARTS = 10_000
# A larger object may take longer to send than an unanswered request is waited for.
_QUICK_PUT_BYTES = 4 * MIB
# A body of this size is only four TLS records, so an async call would save few wake-ups.
_FEW_PIECES_BYTES = 64 * KIB


class Bucket(Store):
    def __init__(self, route: Route, target: Target, caller: Caller) -> None:
        self.client, self.parts = ObjectClient(route, target, caller), caller.parts
        self._store = self.client.store

    def key(self, path: str) -> str:
        return (path + "/").removeprefix(f"{self.client.root}/").rstrip("/")

    def folder(self, path: str) -> "Prefix":
        return Prefix(self, self.key(path))

    def head(self, key: str) -> Version:
        found = self.client.ask(key, lambda: obstore.head(self._store, key))
        return Version(found["size"], f"{found['e_tag']} {found['last_modified']}")

    def version(self, key: str) -> Version | None:
        with contextlib.suppress(FileNotFoundError):
            return self.head(key)
        return None

    def size(self, path: str) -> int | None:
        version = self.version(self.key(path))
        return version.size if version else None

    def load(self, path: str, most: int | None = None) -> bytes | None:
        key = self.key(path)
        with contextlib.suppress(FileNotFoundError):
            return bytes(self.get(key, 0, most or 1 << 40)[0])
        return None

    def get(self, key: str, start: int, stop: int, with_size: bool = False) -> tuple[memoryview, int | None]:
        """Return what there is of that range, and the object's size if that is wanted and the answer tells it."""

        def request() -> tuple[memoryview, int | None]:
            try:
                return self._get(key, start, stop, with_size)
            except ERRORS as error:
                if object_errors.is_past_the_end(error):
                    return memoryview(b""), None if start else 0
                # Some servers answer a range of an empty object as if none had been asked for.
                if not start and "non-partial" in str(error) and not obstore.head(self._store, key)["size"]:
                    return memoryview(b""), 0
                raise

        return self.client.ask(key, request)

    def _get(self, key: str, start: int, stop: int, with_size: bool) -> tuple[memoryview, int | None]:
        store, is_long = self._store, stop - start > _FEW_PIECES_BYTES
        if with_size:
            answer = obstore.get(store, key, options={"range": (start, stop)})
            size = answer.meta["size"]
            is_long = is_long and size > _FEW_PIECES_BYTES
            return memoryview(awaited(answer.bytes_async) if is_long else answer.bytes()), size
        # These are one trip to obstore's threads, where the other takes two.
        if is_long:
            return memoryview(awaited(lambda: obstore.get_range_async(store, key, start=start, end=stop))), None
        return memoryview(obstore.get_range(store, key, start=start, end=stop)), None

    def put(self, key: str, data: bytes | bytearray) -> None:
        store = self._store if len(data) <= _QUICK_PUT_BYTES else self.client.for_large_puts
        self.client.ask(key, lambda: obstore.put(store, key, data, use_multipart=False))

    def save(self, path: str, data: bytes) -> None:
        self.put(self.key(path), data)

    def save_new(self, path: str, data: bytes) -> None:
        key = self.key(path)
        try:
            self.client.ask(key, lambda: obstore.put(self._store, key, data, mode="create"))
        except OSError as error:
            # Not every store has conditional writes. There, and where they are ignored, the later of two writers wins.
            if error.errno != errno.ENOSYS:
                raise
            self.put(key, data)

    def files_below(self, path: str) -> Iterator[str]:
        key = self.key(path)
        try:
            for page in obstore.list(self._store, key, chunk_size=1000):
                yield from (f"{self.client.root}/{entry['path']}" for entry in page)
        except ERRORS as error:
            raise self.client.translated(error, key) from None

    def remove(self, path: str) -> None:
        key = self.key(path)
        self.client.ask(key, lambda: obstore.delete(self.client.for_removals, key))

    def first_names(self, path: str, most: int) -> list[str]:
        key = self.key(path)
        page = self.client.ask(key, lambda: next(iter(obstore.list(self._store, key, chunk_size=most)), ()))
        below = (entry["path"].removeprefix(key).lstrip("/") for entry in page)
        return list(dict.fromkeys(name.partition("/")[0] for name in below if name))

    def is_folder(self, path: str) -> bool:
        return bool(self.first_names(path, 2))

    def make_folder(self, path: str) -> None:
        """Do nothing, because a prefix exists by its objects."""


class Object:
    def __init__(self, name: bytes) -> None:
        self.name = name
        self.size: int | None = None
        # Its first bytes, if they came with its size.
        self.head: memoryview | None = None


class Prefix(Folder[Object]):
    opens_files = False

    def __init__(self, bucket: Bucket, key: str) -> None:
        self._bucket, self._prefix, self.client = bucket, f"{key}/" if key else "", bucket.client

    def key(self, name: bytes) -> str:
        return self._prefix + name.decode()

    def get(self, name: bytes, start: int, stop: int, with_size: bool = False) -> tuple[memoryview, int | None]:
        return self._bucket.get(self.key(name), start, stop, with_size)

    def open(self, name: bytes) -> Object:
        return Object(name)

    def close(self, file: Object) -> None:
        file.head = None

    def size(self, file: Object, then_reading: int = 0) -> int:
        if file.size is None and then_reading:
            file.head, file.size = self.get(file.name, 0, then_reading, with_size=True)
        if file.size is None:
            file.size = self._bucket.head(self.key(file.name)).size
        return file.size

    def read(self, file: Object, target: memoryview, offset: int, keep: bool) -> int:
        if file.head is not None and not offset:
            data, file.head = file.head[: len(target)], None
        else:
            data, _ = self.get(file.name, offset, offset + len(target))
        if keep:
            target[: len(data)] = data
        return len(data)

    def version(self, name: bytes) -> Version | None:
        return self._bucket.version(self.key(name))

    def put(self, name: bytes, data: memoryview) -> None:
        """Make an object by one request, however large it is."""
        self._bucket.put(self.key(name), bytes(data))

    def remove(self, name: bytes) -> None:
        self._bucket.remove(f"{self._bucket.client.root}/{self.key(name)}")

    @contextlib.contextmanager
    def create(self, name: bytes, size: int) -> Iterator[Sink]:
        """Upload an object. The sink takes its bytes in order, and is done with each piece when it returns."""
        key = self.key(name)
        if size > (part_bytes := self._bucket.parts.size):
            with _upload(self._bucket, key, max(part_bytes, -(-size // _MOST_PARTS))) as sink:
                yield sink
            return
        whole = bytearray()
        yield whole.extend
        self._bucket.put(key, whole)


@contextlib.contextmanager
def _upload(bucket: Bucket, key: str, part_bytes: int) -> Iterator[Sink]:
    """Upload in parts. obstore aborts an upload whose source fails, so any error here, or SIGTERM, makes it fail."""
    pieces: Queue[bytes | None] = Queue(2)

    def source() -> Iterator[bytes]:
        while piece := pieces.get():
            yield piece
        if piece is None:
            # A part that lands after the abort may be kept.
            time.sleep(_PARTS_LAND_S)
            raise InterruptedError

    def send() -> None:
        store, at_once = bucket.client.for_parts, bucket.parts.at_once
        try:
            obstore.put(store, key, source(), use_multipart=True, chunk_size=part_bytes, max_concurrency=at_once)
        except ERRORS as error:
            raise bucket.client.translated(error, key) from None

    def offer(piece: bytes | None) -> None:
        while not sending.done():
            with contextlib.suppress(Full):
                return pieces.put(piece, timeout=0.1)
        return sending.result() if piece else None

    with sigterm_raised(), ThreadPoolExecutor(1, "uploader") as thread:
        sending = thread.submit(send)
        try:
            yield lambda data: offer(bytes(data)) if data else None
            offer(b"")
            sending.result()
        except BaseException:
            offer(None)
            raise
