"""A Ceph cluster of one monitor and one OSD, with CephFS through ceph-fuse and S3 through radosgw."""

import json
import uuid

from support.beds.sandbox import AS_NOBODY, has
from support.waiting import wait_for

NEEDS = "root, and the packages ceph-mon, ceph-osd, ceph-mds, ceph-fuse, radosgw and curl"
_MONITOR, _GATEWAY = "[v2:127.0.0.1:3300]", "127.0.0.1:7480"
_KEY, _SECRET = "feedbench", "secret-of-the-tests"


def available():
    return has("ceph", "ceph-mon", "ceph-osd", "ceph-mds", "ceph-fuse", "radosgw", "curl")


class Ceph:
    def __init__(self, sandbox):
        self.sandbox, folder, cluster_id, osd_id = sandbox, sandbox.folder, uuid.uuid4(), uuid.uuid4()
        settings = {
            "fsid": cluster_id,
            "mon_host": _MONITOR,
            "public_addr": "127.0.0.1",
            "ms_bind_msgr1": "false",
            **{f"auth_{part}_required": "none" for part in ("cluster", "service", "client")},
            # Without this, radosgw waits for an authentication that is switched off.
            "ms_mon_client_mode": "crc",
            "osd_pool_default_size": 1,
            "osd_pool_default_pg_num": 8,
            "osd_pool_default_pg_autoscale_mode": "off",
            "mon_allow_pool_size_one": "true",
            "mon_data_avail_crit": 1,
            "bluestore_block_size": 8 << 30,
            "osd_memory_target": 1 << 30,
            **{f"{daemon}_data": folder / daemon for daemon in ("mon", "osd", "mds", "rgw")},
            **dict.fromkeys(("run_dir", "crash_dir"), folder),
            "log_file": folder / "$name.log",
            "mon_cluster_log_file": folder / "cluster.log",
            "admin_socket": folder / "$name.asok",
            "rgw_frontends": f"beast endpoint={_GATEWAY}",
            "rgw_thread_pool_size": 32,
        }
        (folder / "ceph.conf").write_text("[global]\n" + "".join(f"{k} = {v}\n" for k, v in settings.items()))
        self.run(
            f"mkdir mon osd mds rgw; monmaptool --create --fsid {cluster_id} --addv a '{_MONITOR}' map;"
            "ceph-mon -i a --mkfs --monmap map; ceph-mon -i a;"
            f"ceph osd new {osd_id}; ceph-osd -i 0 --mkfs --osd-uuid {osd_id}; ceph-osd -i 0"
        )

    def run(self, script):
        return self.sandbox.run(f"export CEPH_CONF=$PWD/ceph.conf; {script}")

    def counter(self, daemon, section, name):
        return json.loads(self.run(f"ceph daemon $PWD/{daemon}.asok perf dump {section}"))[section][name]


class CephFs:
    def __init__(self, ceph):
        self._ceph, self.folder = ceph, ceph.sandbox.folder / "cephfs"
        self.wrapper, self.env = [*ceph.sandbox.inside, *AS_NOBODY], {}
        ceph.run(
            "for pool in names data; do ceph osd pool create $pool; done; ceph fs new fs names data; ceph-mds -i a"
        )
        wait_for(lambda: "up:active" in ceph.run("ceph mds stat"), "the metadata server", 120)
        ceph.run("mkdir cephfs; ceph-fuse -n client.fuse $PWD/cephfs; chmod 777 cephfs; mountpoint cephfs")

    def served_bytes(self):
        return self._ceph.counter("osd.0", "osd", "op_r_out_bytes")

    def frozen(self):
        return self._ceph.sandbox.frozen("ceph-osd")


class Radosgw:
    def __init__(self, ceph):
        self._ceph, self.folder, self.wrapper = ceph, "s3://bench", [*ceph.sandbox.inside, *AS_NOBODY]
        self.env = {"AWS_ACCESS_KEY_ID": _KEY, "AWS_SECRET_ACCESS_KEY": _SECRET}
        self.env["AWS_ENDPOINT_URL"] = f"http://{_GATEWAY}"
        ceph.run(
            "radosgw -n client.rgw;"
            f"radosgw-admin user create --uid test --display-name test --access-key {_KEY} --secret-key {_SECRET}"
        )
        wait_for(lambda: ceph.run(f"ss -Hltn src {_GATEWAY}"), "radosgw", 120)
        signed = f"--aws-sigv4 aws:amz:us-east-1:s3 --user {_KEY}:{_SECRET} -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD'"
        ceph.run(f"curl --fail --silent --show-error --noproxy '*' {signed} -X PUT http://{_GATEWAY}/bench")

    def served_bytes(self):
        return self._ceph.counter("client.rgw", "rgw", "get_b")

    def frozen(self):
        return self._ceph.sandbox.frozen("radosgw")
