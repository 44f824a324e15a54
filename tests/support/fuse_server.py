"""Storage that tells what it served, and can be slow, hang, fail, or hold files that exist only in name.

Run as a program; `support.storage.Storage` does that and talks to it through files in a control folder.
"""

import argparse
import contextlib
import errno
import hashlib
import os
import re
import stat
import threading
import time
from pathlib import Path

import mfusepy


class Server(mfusepy.Operations):
    use_ns = True

    def __init__(self, args):
        self.source, self.control, self.latency = args.source, args.control, args.latency
        self.turn = threading.Lock() if args.one_at_a_time else contextlib.nullcontext()
        self.phantoms, self.read_latency, self.bandwidth = args.phantoms, args.read_latency, args.bandwidth
        self.pipe, self.free_at, self.hashes = threading.Lock(), 0, args.hashes
        self.metadata_s, self.metadata_free_at = args.metadata_time, 0
        self.cache_mib, self.cached = args.cache_mib, {}
        self.log = os.open(self.control / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        if self.phantoms:
            # Every name shows the content of the one real file.
            (self.template,) = self.source.glob("*/train/*")
            self.name = f"img_%0{len(str(self.phantoms))}d_of_{self.phantoms}{self.template.suffix}"

    def real(self, path):
        if self.phantoms and "/train/" in path:
            match = re.search(r"_(\d+)_of", path)
            if not match or int(match[1]) >= self.phantoms or not path.endswith("/" + self.name % int(match[1])):
                raise mfusepy.FuseOSError(errno.ENOENT)
            return self.template
        return f"{self.source}{path}"

    def note(self, *fields):
        os.write(self.log, ("\t".join(map(str, (time.monotonic(), *fields))) + "\n").encode())

    def marked(self, mark, path):
        is_data = "/img_" in path or path.endswith((".npy", ".safetensors"))
        names = (os.path.basename(path), *["all"] * is_data)
        return any(os.path.exists(f"{self.control}/{mark}-{name}") for name in names)

    def carry(self, size):
        """All bytes queue for one pipe."""
        if self.bandwidth and size:
            with self.pipe:
                self.free_at = done_at = max(self.free_at, time.monotonic()) + size / self.bandwidth
            time.sleep(max(0, done_at - time.monotonic()))

    def on_metadata(self):
        """All creates, lookups and deletes queue for one server."""
        if self.metadata_s:
            with self.pipe:
                self.metadata_free_at = done_at = max(self.metadata_free_at, time.monotonic()) + self.metadata_s
            time.sleep(max(0, done_at - time.monotonic()))

    def is_cached(self, path, offset):
        """Keep the pieces that were read last. Each counts as one MiB, as the kernel's requests are at most."""
        with self.pipe:
            was_there = self.cached.pop((path, offset), False)
            self.cached[path, offset] = True
            if len(self.cached) > self.cache_mib:
                del self.cached[next(iter(self.cached))]
        return was_there

    def create(self, path, mode, flags=os.O_RDWR):
        self.on_metadata()
        self.note("create", os.path.basename(path), flags, 0)
        return os.open(self.real(path), flags & ~os.O_DIRECT | os.O_CREAT, mode)

    def write(self, path, data, offset, fh):
        self.carry(len(data))
        self.note("write", os.path.basename(path), offset, len(data))
        return os.pwrite(fh, data, offset)

    def truncate(self, path, length, fh=None):
        os.truncate(self.real(path), length)

    def mkdir(self, path, mode):
        os.mkdir(self.real(path), mode)

    def rmdir(self, path):
        if os.path.exists(f"{self.control}/keepfolders-all"):
            raise mfusepy.FuseOSError(errno.ENOSYS)
        os.rmdir(self.real(path))

    def unlink(self, path):
        self.on_metadata()
        self.note("unlink", os.path.basename(path), 0, 0)
        os.unlink(self.real(path))

    def rename(self, old, new):
        os.rename(self.real(old), self.real(new))

    def getattr(self, path, fh=None):
        if self.metadata_s:
            self.on_metadata()
            self.note("getattr", os.path.basename(path), 0, 0)
        found = os.lstat(self.real(path))
        return {name: getattr(found, name) for name in ("st_mode", "st_size", "st_nlink", "st_uid", "st_gid")}

    def statfs(self, path):
        """As CephFS answers: the inodes in use, and -1 free."""
        blocks = dict.fromkeys(("f_blocks", "f_bfree", "f_bavail"), 1 << 30)
        return blocks | {"f_bsize": 4096, "f_frsize": 4096, "f_files": 7, "f_ffree": 2**64 - 1, "f_namemax": 255}

    def readdir_with_offset(self, path, offset, fh):
        if self.phantoms and path.endswith("/train"):
            names = (self.name % index for index in range(offset, self.phantoms))
        else:
            names = sorted(os.listdir(self.real(path)))[offset:]
        for position, name in enumerate(names, offset + 1):
            self.note("list", name, 0, 0)
            yield name, stat.S_IFDIR if os.path.isdir(f"{self.real(path)}/{name}") else stat.S_IFREG, position

    def open(self, path, flags):
        self.note("open", os.path.basename(path), flags, 0)
        with self.turn:
            time.sleep(self.latency * ("/img_" in path))
        return os.open(self.real(path), flags & ~os.O_DIRECT)

    def read(self, path, size, offset, fh):
        while self.marked("hold", path):
            time.sleep(0.02)
        if self.marked("slow", path):
            time.sleep(0.05)
        if self.marked("fail", path):
            raise mfusepy.FuseOSError(errno.EIO)
        data = os.pread(fh, size, offset)
        for _ in range(self.hashes):
            hashlib.sha512(data)
        time.sleep(self.read_latency)
        self.carry(0 if self.is_cached(path, offset) else len(data))
        self.note("read", os.path.basename(path), offset, len(data))
        return data

    def fsync(self, path, datasync, fh):
        while self.marked("holdsync", path):
            time.sleep(0.02)
        self.note("fsync", os.path.basename(path), 0, 0)
        return 0

    def release(self, path, fh):
        os.close(fh)
        return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name in ("source", "mount", "control"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--latency", type=float, default=0, help="seconds that each open takes")
    parser.add_argument("--phantoms", type=int, default=0, help="show this many files in train/")
    parser.add_argument("--one-at-a-time", action="store_true", help="opens wait their turn")
    parser.add_argument("--read-latency", type=float, default=0, help="seconds that each read takes")
    parser.add_argument("--bandwidth", type=float, default=0, help="bytes a second, for all reads and writes together")
    parser.add_argument("--metadata-time", type=float, default=0, help="seconds for each create, lookup and delete")
    parser.add_argument("--cache-mib", type=int, default=0, help="reads of the latest so many MiB take no bandwidth")
    parser.add_argument("--hashes", type=int, default=0, help="how often each byte that is read is hashed")
    parser.add_argument("--cached", action="store_true", help="use the page cache, as most file systems do")
    parser.add_argument("--writable", action="store_true")
    args = parser.parse_args()
    # direct_io keeps the page cache and its read-ahead out of the account.
    mfusepy.FUSE(
        Server(args),
        str(args.mount),
        foreground=True,
        ro=not args.writable,
        hard_remove=True,
        direct_io=not args.cached,
        max_threads=200,
    )
