"""Hosts made of namespaces, on a network of their own, each with its own name, clock, processes and sshd."""

import contextlib
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil
from support.waiting import wait_for

# The first only gives the commands. On each, `Cluster.own` is a disk that no other sees.
NAMES = ("head", "n1", "n2", "n3")
_SET_UP = """
set -e
hostname {name}{domain}
ip link set lo up
mount -t tmpfs tmpfs /run; mkdir /run/sshd
mount -t tmpfs tmpfs {folder}/own
mount -t tmpfs tmpfs /dev/shm
mount -t sysfs sysfs /sys
mount --bind {folder}/hosts /etc/hosts
mount --bind {folder}/resolv.conf /etc/resolv.conf
mount --bind {folder}/ssh_config /etc/ssh/ssh_config
/usr/sbin/sshd -f {folder}/sshd_config_{name} -E {folder}/sshd_{name}.log
touch {folder}/{name}.up
while :; do sleep 1000 & wait; done
"""


def available():
    return os.geteuid() == 0 and os.path.exists("/usr/sbin/sshd") and all(map(shutil.which, ("ip", "ssh", "unshare")))


def address(name):
    return f"10.77.0.{NAMES.index(name) + 1}"


def ipv6_address(name):
    return f"fd77::{NAMES.index(name) + 1}"


class Cluster:
    def __init__(self, sshd_lines=(), variables=(), domain="", ipv6=False):
        """The first two map a host to more for its sshd: lines of configuration, and NAME=value for its logins."""
        self._address = ipv6_address if ipv6 else address
        self._prefix = "64 nodad" if ipv6 else "24"
        self._folder = tempfile.TemporaryDirectory(prefix="cluster-", dir="/tmp")
        self.folder = folder = Path(self._folder.name)
        self.own = folder / "own"
        self.own.mkdir()
        self._holders, self._pids, self._tunnels = {}, {}, []
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
        (folder / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{self._address(n)} {n}{domain} {n}\n" for n in NAMES)
        )
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        (folder / "ssh_config").write_text(
            f"IdentityFile {folder}/key\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n"
        )
        # Logins get killed here, and the user's start-up files may not survive that: pyenv's leave a lock.
        (folder / "home").mkdir()
        for number, name in enumerate(NAMES):
            (folder / f"sshd_config_{name}").write_text(
                f"{dict(sshd_lines).get(name, '')}\nHostKey {folder}/key\nAuthorizedKeysFile {folder}/key.pub\n"
                "StrictModes no\nUsePAM no\nPidFile none\nPasswordAuthentication no\nPermitUserRC no\n"
                f"SetEnv HOME={folder}/home {dict(variables).get(name, '')}\n"
            )
            apart = ["--pid", "--kill-child", "--mount-proc", "--time", f"--monotonic={number * 10**5}"]
            script = _SET_UP.format(name=name, folder=folder, domain=domain)
            command = ["unshare", "--net", "--uts", "--mount", "--ipc", "--fork", *apart, "sh", "-c", script]
            self._holders[name] = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        for name, holder in self._holders.items():
            wait_for((folder / f"{name}.up").exists, f"{name} to start", 20)
            self._pids[name] = psutil.Process(holder.pid).children()[0].pid
        self._wire()

    def _wire(self):
        def up(name):
            self.run(name, f"ip addr add dev eth0 {self._address(name)}/{self._prefix}; ip link set eth0 up")

        self.run("head", "ip link add eth0 type bridge mcast_snooping 0")
        up("head")
        for name in NAMES[1:]:
            pair = f"link add to-{name} type veth peer name eth0 netns {self._pids[name]}".split()
            subprocess.run(["nsenter", "-t", str(self._pids["head"]), "-n", "ip", *pair], check=True)
            self.run("head", f"ip link set to-{name} master eth0 up")
            up(name)

    def inside(self, name):
        return ["nsenter", "-t", str(self._pids[name]), "--all", "--"]

    def run(self, name, script):
        done = subprocess.run([*self.inside(name), "sh", "-ec", script], capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return done.stdout

    def processes(self, name, *words):
        """Those on a host whose command line holds any of `words`."""
        found = []
        for process in psutil.Process(self._holders[name].pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found += [process] if any(word in " ".join(process.cmdline()) for word in words) else []
        return found

    def leftovers(self):
        return [p.pid for name in NAMES[1:] for p in self.processes(name, "feedbench.", "hydra", "orted", "mpi_loop")]

    def forward(self, name, port):
        """Makes a server of the test's own, on this machine's loopback, answer on that host's too."""
        through = shlex.join([*self.inside(name), "/usr/sbin/sshd", "-i", "-f", f"{self.folder}/sshd_config_{name}"])
        command = ["ssh", "-F", self.folder / "ssh_config", "-o", f"ProxyCommand={through}", "-N", name]
        self._tunnels.append(
            subprocess.Popen([*command, "-R", f"127.0.0.1:{port}:127.0.0.1:{port}"], stdin=subprocess.DEVNULL)
        )
        wait_for(lambda: self.run(name, f"ss -Hltn sport = {port}"), "the tunnel")

    def cut(self, name):
        self.run("head", f"ip link set to-{name} nomaster")

    def kill(self, name):
        psutil.Process(self._pids[name]).kill()

    def start_slurm(self):
        """Returns what a command has to be run through to be inside an allocation of n1 and n2."""
        folder = self.folder
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        (folder / "slurm.conf").write_text(
            "ClusterName=test\nSlurmctldHost=head\nSlurmUser=root\nAuthInfo=socket=/run/munge\n"
            "ProctrackType=proctrack/linuxproc\n"
            f"TaskPlugin=task/none\nSelectType=select/cons_tres\nStateSaveLocation=/run\nSlurmdSpoolDir=/run\n"
            f"SlurmctldPidFile=/run/c.pid\nSlurmdPidFile=/run/d.pid\nSlurmdLogFile={folder}/%n.log\nMailProg=/bin/true\n"
            f"SlurmctldLogFile={folder}/head.log\n"
            "GresTypes=gpu\nNodeName=n[1-2] CPUs=1 Gres=gpu:2\nPartitionName=all Nodes=ALL Default=YES State=UP\n"
        )
        # Any device files will do for GPUs.
        (folder / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        munge = f"munged --force --key-file={folder}/munge.key --socket=/run/munge --pid-file=/run/m.pid"
        munge += " --log-file=/run/m.log --seed-file=/run/m.seed"
        settings = f"SLURM_CONF={folder}/slurm.conf"
        for name, daemon in (("head", "slurmctld"), ("n1", "slurmd"), ("n2", "slurmd")):
            self.run(name, f"{munge}; {settings} {daemon} >/dev/null 2>&1")
        wait_for(lambda: self.run("head", f"{settings} sinfo -h -o '%t %D' || true").strip() == "idle 2", "Slurm", 40)
        for name in ("n1", "n2"):
            for daemon in self.processes(name, "/usr/sbin/sshd -f"):
                if daemon.name() == "sshd":
                    daemon.kill()
        return [*self.inside("head"), "env", settings, "salloc", "--quiet", "-N2"]

    def close(self):
        for holder in (*self._tunnels, *self._holders.values()):
            holder.kill()
            holder.wait(60)
        self._folder.cleanup()
