"""Preflight of a data sheet: how much it may write, and which files are its own."""

import os
import re
from functools import lru_cache

from msgspec.structs import replace

from feedbench.engine.io.volumes import MOST_FILES
from feedbench.engine.jobs.datasheet import points
from feedbench.engine.jobs.datasheet.group import FOLDER_STEM, MARK, MARKER, SheetGroup
from feedbench.engine.jobs.preflight import RANK_BYTES, Footprint, Lookup, Made, Preflight
from feedbench.engine.plan.group import USUAL_MOST_BYTES, USUAL_SHARE_OF_FREE
from feedbench.engine.storage.base import Store
from feedbench.engine.storage.sampling import nearest_existing
from feedbench.engine.system import mounts
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal

_OWN_FILE = re.compile(rf"(.*/{FOLDER_STEM}[0-9a-f]{{12}})/({MARKER}|[\w-]+/\d+-\d+)", re.DOTALL)
_OWN_FOLDER, _MOST_FOLDERS = re.compile(r"data|shared-0|rank\d+-\d+"), 1 << 20


class SheetPreflight(Preflight[SheetGroup]):
    def settle(self, group: SheetGroup, lookup: Lookup) -> SheetGroup:
        sheet, names = group.workload, [host.name for host in group.placement.hosts]
        for point in sheet.points:
            if (point.host and point.host not in names) or point.hosts > max(1, len(names)):
                raise Refusal(f"The point {point} asks for a host that --hosts does not name.")
        most_bytes, most_files = USUAL_MOST_BYTES, sheet.most_empty_files
        if group.target.backend.is_mounted and (room := os.statvfs(nearest_existing(group.folder))).f_blocks:
            most_bytes = min(most_bytes, int(USUAL_SHARE_OF_FREE * room.f_bavail * room.f_frsize))
            if (inodes := mounts.free_inodes(room.f_files, room.f_favail)) is not None:
                most_files = min(most_files, int(USUAL_SHARE_OF_FREE * inodes / group.ranks))
        sheet = replace(sheet, data_bytes=sheet.data_bytes or most_bytes, most_empty_files=most_files)
        group = replace(group, workload=sheet, lacking_bytes=sheet.data_bytes)
        if group.request_bytes and not group.most_stripes:
            raise Refusal(
                f"{units.size(sheet.data_bytes)} is too little for {units.counted(group.ranks, 'rank')} to make "
                f"requests of {units.size(group.stripe_bytes)}. Give a larger --max-size, or free some space."
            )
        lookup.new_files = group.ranks * min(MOST_FILES, group.most_stripes)
        return group

    def footprint(self, group: SheetGroup) -> Footprint:
        buffers = max(point.most_depth * point.request_bytes for point in group.workload.points)
        # An object's bytes are copied on their way.
        return Footprint(points.MOST_DEPTH, 2 * RANK_BYTES + buffers * (1 + group.target.backend.uploads))

    def owner_of(self, path: str, store: Store) -> Made | None:
        match = _OWN_FILE.fullmatch(path)
        return _made(store, match[1]) if match else None


@lru_cache(16)
def _made(store: Store, folder: str) -> Made | None:
    if store.load(f"{folder}/{MARKER}", len(MARK)) not in (MARK, b""):
        return None
    return Made("data sheet", folder, tuple(filter(_OWN_FOLDER.fullmatch, store.first_names(folder, _MOST_FOLDERS))))


PREFLIGHT = SheetPreflight
