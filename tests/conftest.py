import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from support import objects
from support.cli import FEEDBENCH, Cli
from support.datasets import SMALL
from support.storage import Storage, fuse_available
from support.terminal import Terminal

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def needs():
    """Skips for a user who lacks something, and fails in CI, which must not."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")

    return check


@pytest.fixture
def cli(tmp_path):
    made = Cli(tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A data folder with 1,200 small retinanet files, which no test may change."""
    scratch = tmp_path_factory.mktemp("shared")
    Cli(scratch).datagen(scratch / "data", "retinanet", 1200, *SMALL["retinanet"])
    return scratch / "data"


@pytest.fixture(scope="session")
def data_in_memory(data):
    """A copy for a mount to serve, where its speed must be the one it was given, and not that of a busy disk."""
    with tempfile.TemporaryDirectory(prefix="feedbench-test-", dir="/dev/shm") as scratch:
        yield shutil.copytree(data, Path(scratch, "data"))


@pytest.fixture
def mount(tmp_path, needs):
    needs(fuse_available(), "FUSE: the fuse3 package, and access to /dev/fuse")
    mounted = []

    def make(source, **options):
        mounted.append(Storage(source, tmp_path / f"fuse{len(mounted)}", **options))
        return mounted[-1]

    yield make
    for storage in mounted:
        storage.close()


@pytest.fixture
def small_disk(tmp_path, needs):
    needs(os.geteuid() == 0, "root, to mount a small file system")
    path = tmp_path / "disk"
    path.mkdir()

    def make(options):
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", path], check=True)
        return path

    yield make
    subprocess.run(["umount", "--lazy", path], check=False)


@pytest.fixture
def terminal(cli, needs):
    needs(shutil.which("tmux"), "tmux")
    made = Terminal(cli.env | {"PATH": f"{os.path.dirname(FEEDBENCH)}:{os.environ['PATH']}", "LANG": "C.UTF-8"})
    yield made
    made.hang_up()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not shutil.which("weed"):
        yield None
        return
    server = objects.Server(tmp_path_factory.mktemp("s3"))
    yield server
    server.close()


@pytest.fixture
def s3(s3_server, cli, needs):
    needs(s3_server, "SeaweedFS's `weed` on PATH, as an S3 server")
    cli.env |= s3_server.env
    return s3_server
