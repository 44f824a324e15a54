"""Write a model's shards. Each rank takes every n-th, and the index comes last, when all are on stable storage."""

import contextlib
from time import monotonic

import msgspec

from feedbench.engine.io.problems import named
from feedbench.engine.io.writer import Writing, headed
from feedbench.engine.jobs.modelgen.group import ModelGenGroup
from feedbench.engine.jobs.modelgen.preflight import earlier_files, lock_of
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.world import World, take_part
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.workloads.content import BUFFER_BYTES
from feedbench.workloads.weights import safetensors


def main(link: Link, group: ModelGenGroup) -> None:
    take_part(link, group, _generate)


def _generate(link: Link, world: World, group: ModelGenGroup) -> Finished:
    store = link.store()
    with named(group.folder, "written"), contextlib.ExitStack() as hold:
        if not world.rank:
            if group.target.backend.has_locks:
                hold.enter_context(lock_of(group).held())
            link.page.enter(counter_page.FLUSHING)
            for path in earlier_files(store, group.folder):
                store.remove(path)
        world.sync()
        # NFS remembers that preflight found no such folder. Trying to make it asks the server again.
        store.make_folder(group.folder)
        started, cpu_s = monotonic(), link.cpu_s()
        files = _write_shards(link, world, group)
        wall_s = monotonic() - started
        link.page.enter(counter_page.SYNC_WAIT)
        world.sync()
        for name, content in () if world.rank else group.workload.side_files().items():
            store.save(f"{group.folder}/{name}", msgspec.json.encode(content))
    return link.finished(wall_s, cpu_s=link.cpu_s() - cpu_s, files=files)


def _write_shards(link: Link, world: World, group: ModelGenGroup) -> int:
    session = link.session(group.folder)
    writer = session.writer(Writing(0, BUFFER_BYTES, syncs=True, streams=True))
    own = list(enumerate(group.workload.shards().items()))[world.rank :: world.size]
    for number, (name, shapes) in own:
        link.page.enter(counter_page.IO_WAIT)
        header = safetensors.header_bytes(shapes)
        size = len(header) + sum(map(safetensors.data_bytes, shapes.values()))
        with session.working(writer.meter, number, "written"):
            writer.write(name.encode(), size, number, headed(header, size))
        link.page.words[counter_page.STEP] += 1
    return len(own)
