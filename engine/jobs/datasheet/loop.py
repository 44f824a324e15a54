"""A data sheet's rank. It lays out its data, and then takes part in each point in turn, once for every trial."""

import os
from itertools import product
from time import monotonic

from feedbench.engine.io import engines
from feedbench.engine.io.pattern import Names
from feedbench.engine.io.repeater import Repeater
from feedbench.engine.io.session import Session
from feedbench.engine.io.volumes import volume_of
from feedbench.engine.jobs.datasheet.group import SheetGroup
from feedbench.engine.jobs.datasheet.messages import Mounting
from feedbench.engine.jobs.datasheet.own_folder import OwnFolder
from feedbench.engine.jobs.datasheet.points import MOST_DEPTH
from feedbench.engine.jobs.datasheet.soak import Soak
from feedbench.engine.jobs.datasheet.trials import Trials
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.world import World, take_part
from feedbench.engine.system import mounts, secrets
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.rank_messages import Finished

# A soak's requests are back within a quarter of this, so that a pause stands out. Each takes Python's time too.
_SOAK_ROUND_S, _SOAK_DEPTH = 1, 16


def main(link: Link, group: SheetGroup) -> None:
    take_part(link, group, _in_own_folder)


def _in_own_folder(link: Link, world: World, group: SheetGroup) -> Finished:
    folder, started_s, cpu_s, fetched = OwnFolder(link, world, group), monotonic(), link.cpu_s(), link.fetched()
    with folder.in_use():
        if world.leads and group.target.backend.is_mounted:
            link.report(_mounting(group.own_folder))
        engine = "threads" if engines.may_block(group.target) else "io_uring"
        session = link.session(group.own_folder, engine, target=group.target.unscattered)
        volume = volume_of(session, world.rank, group.stripe_bytes, group.most_stripes)
        in_flight_bytes = max(point.most_depth * point.request_bytes for point in group.workload.points)
        folder.repeater = Repeater(session, volume, MOST_DEPTH, max(group.stripe_bytes, in_flight_bytes))
        trials = Trials(link, world, group, folder, folder.repeater)
        if group.request_bytes:
            trials.lay_out()
        if group.soaks:
            _soak(link, world, group, session, folder, trials)
        else:
            _all_trials(link, world, group, trials, started_s)
        trials.sync()
    return link.finished(monotonic() - started_s, cpu_s=link.cpu_s() - cpu_s, fetched_bytes=link.fetched(fetched))


def _all_trials(link: Link, world: World, group: SheetGroup, trials: Trials, started_s: float) -> None:
    """Trials of one point are not made one after another, so that a bad minute does not spoil them all."""
    sheet = group.workload
    for trial, (number, point) in product(range(1, sheet.trials + 1), enumerate(sheet.points)):
        trials.sync()
        ends_s = monotonic() - started_s + sheet.trial_s * point.cost
        if not world.rank and sheet.time_limit_s and ends_s > sheet.time_limit_s:
            world.announced.value = 1
        trials.sync()
        if world.announced.value:
            return
        link.page.words[counter_page.EPOCH] = trial
        (trials.files if point.operation == "files" else trials.transfer)(number, point)
        link.page.words[counter_page.STEP] += 1


def _soak(link: Link, world: World, group: SheetGroup, session: Session, folder: OwnFolder, trials: Trials) -> None:
    (point,), names = group.workload.points, Names(b"rank%d-" % world.rank, b"%d-" % world.rank)
    assert folder.repeater
    folder.make_folders(names)
    folder.empty_files = names, MOST_DEPTH
    trials.sync()
    depth = trials.depth_of(point, _SOAK_ROUND_S, point.depth or min(_SOAK_DEPTH, point.most_depth))
    soak = Soak(link, session, folder.repeater, trials.stripes, trials.layout_salt, trials.last_round_s)
    trials.sync()
    link.page.words[counter_page.EPOCH] = 1
    link.page.enter(counter_page.IO_WAIT)
    soak.run(depth, group.workload.trial_s, names)
    link.page.words[counter_page.STEP] += 1


def _mounting(path: str) -> Mounting:
    mount = mounts.holding(os.path.realpath(path))
    source, *options = (secrets.redact(text, ()) for text in (mount.source, *mount.own_options, *mount.options))
    return Mounting(f"{mount.type} from {source}", sorted(set(options)))
