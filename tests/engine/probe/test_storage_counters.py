"""The kernel's own counters, in the formats that its documentation and Lustre's manual give."""

from feedbench.engine.probe import storage_side
from feedbench.engine.system.mounts import Mount
from feedbench.engine.telemetry.samples import Served

MOUNTSTATS = """device rootfs mounted on / with fstype rootfs
device a:/x mounted on /mnt/other with fstype nfs statvers=1.1
\tper-op statistics
\t        READ: 9 9 0 1 1 1 1 1
device b:/y mounted on /mnt/my\\040data with fstype nfs4 statvers=1.1
\topts:\trw,vers=4.2
\tevents:\t1 2 3 4 5 6 7 8 9 10
\txprt:\ttcp 0 1 2 0 11 30 30 0 30 0 2 0 0
\tper-op statistics
\t        NULL: 1 1 0 44 24 0 0 0 0
\t        READ: 200 203 1 36000 209715200 50 800 900 0
\t OPEN_NOATTR: 10 10 0 2000 3000 1 25 27 0
"""
LUSTRE = """snapshot_time             1700000000.123 secs.nsecs
read_bytes                40 samples [bytes] 4096 1048576 20000000 1
read                      40 samples [usecs] 10 9000 80000 640000000
open                      7 samples [regs]
"""


def test_nfs_is_read_for_one_mount_only():
    found = list(storage_side.of_nfs(MOUNTSTATS, Mount("/mnt/my data", "nfs4", "/", [])))
    assert found[1:] == [
        Served("NFS READ", 200, 0.8),
        Served("NFS OPEN_NOATTR", 10, 0.025),
        Served("NFS sent again", 3),
    ]


def test_lustre_has_times_only_where_the_client_keeps_them():
    assert list(storage_side.of_lustre(LUSTRE)) == [Served("Lustre read", 40, 0.08), Served("Lustre open", 7)]


def test_a_device_is_found_by_its_number_or_else_by_its_name():
    text = " 8 0 sda 9 0 0 9 9 0 0 9 0 9 9\n 8 1 sda1 100 1 800 250 20 2 160 750 0 400 1000 0 0 0 0\n"
    for mount in (
        Mount("/a", "xfs", "/", [], "/dev/disk/x", "8:1"),
        Mount("/a", "btrfs", "/", [], "/dev/sda1", "0:44"),
    ):
        assert list(storage_side.of_device(text, mount)) == [Served("disk sda1", 120, 1.0, 0.4)]
    assert not list(storage_side.of_device(text, Mount("/a", "tmpfs", "/", [], "sda", "0:27")))
