"""The kernel's own NFS client, in a user-mode Linux that sees this machine's files, on an nfs-ganesha server.

The guest has one slow CPU, so a test may assert on its bytes but not on its times.
"""

import os
import re
import shlex
import subprocess
import sys

from support.beds.sandbox import AS_NOBODY, has
from support.waiting import wait_for

NEEDS = "root, sshd, and the packages user-mode-linux, nfs-ganesha, nfs-ganesha-vfs and kmod"
# Both are inside the sandbox's own network.
_SERVER, _GUEST = "192.0.2.1", "192.0.2.2"
_EXPORTS = """
NFS_CORE_PARAM {{ Protocols = 4; Bind_addr = {server}; Enable_UDP = false; Enable_NLM = false; Enable_RQUOTA = false; }}
NFS_KRB5 {{ Active_krb5 = false; }}
NFSV4 {{ Graceless = true; RecoveryRoot = "{folder}/recovery"; }}
EXPORT {{
    Export_Id = 1; Path = "{folder}/export"; Pseudo = /export; Protocols = 4;
    Access_Type = RW; Squash = None; SecType = sys; FSAL {{ Name = VFS; }}
}}
"""
_INIT = """#!/bin/sh -e
export PATH=/usr/sbin:/usr/bin
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t tmpfs tmpfs /run
mkdir -p /dev/shm /run/sshd /run/lib; mount -t tmpfs tmpfs /dev/shm; ln -s /proc/self/fd /dev/fd
mkdir -m 777 /run/home
ln -s /usr/lib/uml/modules /run/lib/modules; modprobe --dirname /run nfsv4
hostname localhost; ip link set lo up; ip address add {guest}/24 dev vec0; ip link set vec0 up
mount -i -t nfs4 -o vers=4.1,addr={server},clientaddr={guest} {server}:/export /mnt
exec /usr/sbin/sshd -D -e -f /dev/null -h {folder}/key -o AuthorizedKeysFile={folder}/key.pub -o StrictModes=no \
    -o SetEnv=HOME=/run/home
"""
# ssh joins its words, so each has to be quoted once more.
_QUOTING = "import os, shlex, sys; os.execvp('ssh', [*shlex.split(sys.argv[1]), shlex.join(sys.argv[2:])])"


def available():
    return has("linux.uml", "ganesha.nfsd", "modprobe", "ssh") and os.path.exists("/usr/sbin/sshd")


class Nfs:
    def __init__(self, sandbox):
        self._sandbox, self.folder, self.env, folder = sandbox, "/mnt", {}, sandbox.folder
        self.export = folder / "export"
        names = {"folder": folder, "server": _SERVER, "guest": _GUEST}
        (folder / "ganesha.conf").write_text(_EXPORTS.format(**names))
        (folder / "init").write_text(_INIT.format(**names))
        sandbox.run(
            "mkdir recovery; mkdir -m 777 export; chmod +x init; ssh-keygen -q -t ed25519 -N '' -f key;"
            f"ip tuntap add guest mode tap; ip address add {_SERVER}/24 dev guest; ip link set guest up;"
            "ganesha.nfsd -f $PWD/ganesha.conf -L $PWD/ganesha.log -p $PWD/ganesha.pid"
        )
        wait_for(lambda: sandbox.run("ss -Hltn sport = 2049"), "nfs-ganesha", 60)
        # Without gro, the first large read hangs.
        sandbox.run(
            "TMPDIR=/dev/shm setsid linux.uml mem=1536M uml_dir=$PWD root=/dev/root rootfstype=hostfs rootflags=/ "
            "ro init=$PWD/init vec0:transport=tap,ifname=guest,gro=1 con=null con0=null,fd:1 > console.log 2>&1 &"
        )
        options = ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR", "ConnectTimeout=10")
        ssh = shlex.join(["ssh", "-F", "/dev/null", "-i", f"{folder}/key", *(f"-o{each}" for each in options), _GUEST])
        wait_for(lambda: sandbox.run(f"{ssh} echo up", check=False), "the guest", 120)
        own = ("TMPDIR=/run/home", "FEEDBENCH_RESULTS_DIR=/run/home/results", "LANG=C.UTF-8")
        self.wrapper = [*sandbox.inside, sys.executable, "-c", _QUOTING, ssh, "env", *own, *AS_NOBODY]

    def served_bytes(self):
        return self._sandbox.process("ganesha.nfsd").io_counters().read_chars

    def served_reads(self):
        """Return the READ requests that the guest's kernel has had answered."""
        counters = subprocess.check_output([*self.wrapper, "cat", "/proc/self/mountstats"], text=True)
        return int(re.search(r"\sREAD: (\d+)", counters)[1])

    def frozen(self):
        return self._sandbox.frozen("ganesha.nfsd")
