"""Many hosts: real sshd, launchers and link faults, in network namespaces."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import cluster as clusters
from support.cli import FEEDBENCH
from support.datasets import SMALL, SMALL_MODEL, TINY_CHECKPOINTS
from support.waiting import wait_for

from feedbench.engine.system import installed

LONG = "training run -m retinanet -na 4 -s n[1-2] -p train.epochs=1000 -dd"
EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL_QUALIFICATION = "-m retinanet --time-budget 50 --max-size 60M"
SHORT = "training run -m retinanet -p train.epochs=2 train.total_training_steps=8 metric.au=0.01"


@pytest.fixture
def make_cluster(cli, needs):
    needs(clusters.available(), "root, iproute2 and an OpenSSH server, for hosts made of namespaces")
    made = []

    def make(**options):
        made.append(clusters.Cluster(**options))
        cli.wrapper = made[0].inside("head")
        return made[0]

    yield make
    for cluster in made:
        cluster.close()


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()


def hosts_of(job):
    return {rank["rank"]: rank["host"] for rank in job.all("progress")[-1]["ranks"]}


def all_jobs_work(cli, tmp_path, flags):
    data = tmp_path / "a b [é]'"
    job = cli.run(
        f"training datagen -m retinanet -np 3 {flags} -p dataset.num_files_train=600", *SMALL["retinanet"], "-dd", data
    )
    assert job.code == 0, job.result
    job = cli.run(f"{SHORT} -na 3 {flags} --drop-caches -dd", data)
    assert (job.code, job.metrics["read_bytes"]) == (0, 2 * 3 * 8 * 24 * 10000), job.result
    assert hosts_of(job) == {0: "n1", 1: "n1", 2: "n2"}
    assert [host["host"] for host in job.metrics["cache_drops"]] == ["n1", "n2"]
    assert json.loads((job.run_dir / "summary.json").read_text())["num_hosts"] == 2
    job = cli.run(f"checkpointing run -m llama3-8b -np 4 -ncw 1 -ncr 1 {flags} {TINY_CHECKPOINTS} -cf", data)
    assert (job.code, job.metrics["read_bytes"]) == (0, job.metrics["checkpoint_bytes"]), job.result
    assert not list(tmp_path.rglob(".feedbench-marker*"))


def test_a_login_that_hangs_in_its_start_up_files_is_named(cli, cluster, data):
    cli.hurry(0.2)
    (cluster.folder / "home/.bashrc").write_text("sleep 100")
    job = cli.run(f"{SHORT} -s n1 -dd", data)
    assert (job.code, "start-up files" in job.result["message"]) == (2, True), job.result


def test_the_embedded_mpich_over_ssh(cli, cluster, tmp_path):
    (tmp_path / "hosts").write_bytes(b"\xef\xbb\xbf# rack 1\r\nn1\r\nn2 # new\r\n")
    all_jobs_work(cli, tmp_path, f"--hostfile {tmp_path}/hosts --interface eth0")
    assert not cluster.leftovers()


def test_a_mix_has_its_groups_on_hosts_of_their_own(cli, cluster, data, tmp_path):
    assert cli.run(f"modelload datagen {SMALL_MODEL} --model-dir", tmp_path / "model").code == 0
    groups = {
        "train": {
            "job": "training",
            "model": "retinanet",
            "data-dir": str(data),
            "hosts": "n3",
            "params": "metric.au=0.01",
        },
        "load": {"job": "modelload", "model-dir": str(tmp_path / "model"), "method": "direct", "start-after": 1},
    }
    (file := tmp_path / "mix.yaml").write_text(json.dumps({"duration": 5, "groups": groups}))
    train, load = cli.run("mix --no-baseline", file, "--hosts", "n1,n2").result["runs"]
    assert [[host["host"] for host in run["system"]["hosts"]] for run in (train, load)] == [["n3"], ["n1", "n2"]]
    assert (train["status"] in ("passed", "inconclusive"), load["status"]) == (True, "completed")
    # Each host's clock has another zero.
    assert all(0 <= burst["start_s"] < 5 for burst in load["work_times"]["bursts"][:2])


def test_the_tutorial_over_ssh(cli, cluster, tmp_path):
    where = ("--hostfile", EXAMPLES / "hostfile", "--data-dir", tmp_path / "data")
    assert cli.run("doctor", *where).code == 0
    job = cli.run(f"qualify {SMALL_QUALIFICATION} --html", tmp_path / "report.html", *where)
    assert ([host["host"] for host in job.result["runs"][0]["system"]["hosts"]], job.code) == (["n1", "n2"], 0)
    assert "n1, n2" in (tmp_path / "report.html").read_text()


@pytest.mark.beds
def test_the_tutorial_under_slurm(cli, cluster, tmp_path, needs):
    needs(all(map(shutil.which, ("slurmctld", "slurmd", "salloc", "munged"))), "Slurm")
    script = ["sh", EXAMPLES / "qualify.sbatch", tmp_path / "data", *SMALL_QUALIFICATION.split()]
    variables = cli.env | {"PATH": f"{os.path.dirname(FEEDBENCH)}:{os.environ['PATH']}"}
    command = [*cluster.start_slurm(), "env", "-C", tmp_path, *script]
    done = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "n1, n2" in (tmp_path / "report.html").read_text()


def launching_with(name, needs):
    """Return the flags for "mpich", for the system's "openmpi", or for "openmpi5"."""
    if name == "openmpi5":
        needs(program := shutil.which("mpirun.openmpi5"), "a link to Open MPI 5's mpirun on PATH, as mpirun.openmpi5")
        return f"--launcher openmpi --mpi-bin {os.readlink(program)}"
    needs(shutil.which("mpirun.openmpi"), "Open MPI")
    return f"--launcher {name}"


@pytest.mark.parametrize("launcher", ["openmpi", "openmpi5"])
def test_a_sites_open_mpi(cli, cluster, data, tmp_path, needs, launcher):
    flags = f"-s n1,n2 {launching_with(launcher, needs)} --mpi-params='--mca btl_tcp_links 1'"
    all_jobs_work(cli, tmp_path, flags)
    # Open MPI's logins end as soon as its daemons run, so an ssh of the test's own notes them.
    (tmp_path / "bin").mkdir()
    (ssh := tmp_path / "bin/ssh").write_text(f'#!/bin/sh\necho "$@" >> $0.log\nexec {shutil.which("ssh")} "$@"\n')
    ssh.chmod(0o755)
    cli.env["PATH"] = f"{ssh.parent}:{cli.env['PATH']}"
    (job := cli.start(f"{SHORT} train.epochs=1000 {flags} --interface eth0 -dd", data)).stepping()
    logins = [line for line in ssh.with_suffix(".log").read_text().splitlines() if "orted" in line or "prted" in line]
    assert logins
    assert all("BatchMode=yes" in line for line in logins)
    cli.run("stop")
    assert job.finish().code == 130


@pytest.mark.beds
def test_srun_inside_an_allocation_with_no_ssh(cli, cluster, tmp_path, needs):
    needs(all(map(shutil.which, ("slurmctld", "slurmd", "salloc", "munged"))), "Slurm")
    cli.wrapper = cluster.start_slurm()
    all_jobs_work(cli, tmp_path, "")
    # From n1, whose own rank is then a child of Slurm's daemon and not of srun.
    cli.wrapper = [*cluster.inside("n1"), *cli.wrapper[len(cluster.inside("head")) :]]
    job = cli.run("watch -- srun -n 2 sh -c", "sleep 5; [ $SLURM_PROCID != 0 ] || kill -SEGV $$")
    assert {rank["host"] for event in job.all("progress") for rank in event["ranks"]} == {"n1", "n2"}
    assert [(alarm["kind"], alarm["culprits"]) for alarm in job.alarms()] == [("crashed", [0])]


@pytest.mark.beds
def test_slurm_with_fully_qualified_names_and_gpus(cli, make_cluster, data, tmp_path, needs):
    needs(all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))), "Slurm")
    cluster = make_cluster(domain=".lab.test")
    *on_head, _, _, _ = cluster.start_slurm()
    for nodes, request in [
        (2, "--gpus=4"),
        (2, "--gpus-per-node=2"),
        (2, "--gres=gpu:1"),
        (1, "--gpus-per-task=1 -n1"),
    ]:
        output, line = tmp_path / "output", f"{FEEDBENCH} --json {SHORT} -na 2 -dd {data}"
        batch = ["sbatch", "--quiet", "--wait", f"-N{nodes}", *request.split(), "-o", output, "--wrap", line]
        code = subprocess.run([*on_head, *batch], env=cli.env, timeout=120).returncode
        assert (request, code) == (request, 0), output.read_text()[-1000:]
    cli.wrapper = [*on_head, "salloc", "--quiet", "-N2"]
    assert cli.run(f"{SHORT} -s n1.lab.test n2.lab.test -dd", data).code == 0


@pytest.mark.parametrize("launcher", ["mpich", "openmpi", "openmpi5"])
def test_a_network_with_only_ipv6(cli, make_cluster, data, needs, launcher):
    make_cluster(ipv6=True)
    job = cli.run(f"{SHORT} {launching_with(launcher, needs)} -s [fd77::2]:2 n2:1 head:1 -dd", data)
    assert job.code == 0, job.result
    planned = json.loads((job.run_dir / "plan.json").read_text())["groups"][0]["placement"]["hosts"]
    assert hosts_of(job) == dict(enumerate(host["name"] for host in planned for _ in range(host["ranks"])))
    assert sorted(hosts_of(job).values()) == ["fd77::2", "fd77::2", "head", "n2"]


def test_a_logins_soft_limits_are_raised_and_its_cpus_are_checked(cli, cluster, data):
    (cluster.folder / "home/.bashrc").write_text("ulimit -Sn 100 -Su 50; taskset -pc 0 $$ > /dev/null")
    job = cli.start(LONG, data)
    limits = cluster.run("n2", f"cat /proc/{job.stepping()['ranks'][3]['pid']}/limits")
    raised = [line.split()[-3:-1] for line in limits.splitlines() if "open files" in line or "processes" in line]
    assert [soft == hard for soft, hard in raised] == [True, True]
    assert "on n1, n2: 2 ranks may use 1 of" in job.stderr
    cli.run("stop")


def test_this_host_among_them_and_results_that_only_it_sees(cli, cluster, data):
    job = cli.run(f"{SHORT} -s n1:1 localhost:2 -rd {cluster.own}/results -dd", data)
    assert job.code == 0, job.result
    assert hosts_of(job) == {0: "n1", 1: "head", 2: "head"}


def test_a_cut_link_is_a_lost_host_and_its_ranks_end_themselves(cli, cluster, data):
    job = cli.start(LONG, data)
    job.stepping()
    cluster.cut("n2")
    finding = job.finding("host-lost")
    assert (finding["culprits"], finding["evidence"]["hosts"]) == ([2, 3], ["n2"])
    rank = job.all("progress")[-1]["ranks"][3]
    assert (rank["state"], rank["read_bytes_per_s"], rank["rss_bytes"]) == ("unknown", None, None)
    assert (job.finish().code, [alarm["kind"] for alarm in job.alarms()]) == (1, ["host-lost"])
    wait_for(lambda: not cluster.leftovers(), "the ranks behind the cut to end")


def test_a_killed_host_is_named_and_not_the_ranks_that_die_of_it(cli, cluster, data):
    job = cli.start(LONG, data)
    job.stepping()
    cluster.kill("n2")
    assert (job.finish().code, [alarm["kind"] for alarm in job.alarms()]) == (1, ["host-lost"])
    assert job.result["message"].startswith("n2 is lost")


def test_a_stopped_rank_is_named_with_its_host_and_a_stop_clears_all(cli, cluster, data):
    cli.hurry()
    job = cli.start(LONG, data)
    cluster.run("n2", f"kill -STOP {job.stepping()['ranks'][3]['pid']}")
    finding = job.finding("straggler")
    assert (finding["culprits"], "n2" in finding["summary"], "3" in finding["evidence"]["stacks"]) == ([3], True, True)
    cli.run("stop")
    assert job.finish().code == 130
    wait_for(lambda: not cluster.leftovers(), "every host to be clear", 10)


def test_a_host_with_slow_storage_is_the_straggler(cli, make_cluster, data, data_in_memory, mount):
    slow = mount(data_in_memory, latency=0.03)
    cluster = make_cluster()
    cluster.run("n2", f"mount --bind {slow.path} {data}")
    job = cli.start(LONG, data, "--duration", 20, "--o-direct")
    finding = job.finding("straggler")
    # In the first seconds, one of its ranks may still live on what it has read ahead.
    assert (finding["culprits"] in ([2], [3], [2, 3]), finding["evidence"]["hosts"]) == (True, ["n2"])
    assert job.finish().result["conclusion"]["text"] == "The limit is a slow host: n2."
    assert job.metrics["slow_ranks"] == [2, 3]
    assert [host["host"] for host in job.result["system"]["hosts"]] == ["n1", "n2"]
    assert {rank["step"] for rank in job.all("progress")[-1]["ranks"]} == {job.metrics["steps"]}


def test_a_strangers_messages_do_no_harm_and_no_key_is_on_a_command_line(cli, cluster, data):
    job = cli.start(LONG, data)
    job.stepping()
    (listening,) = (line for line in cluster.run("head", "ss -Hltnp").splitlines() if '"python' in line)
    address, port = listening.split()[3].split(":")
    assert address == clusters.address("head")
    cluster.run("n3", f"{sys.executable} {Path(__file__).parents[1]}/support/jobs/stranger.py {address} {port}")
    sent_at = time.time()
    probes = [process for process in cluster.processes("n1", "engine.probe") if process.name().startswith("python")]
    assert [probe.cmdline()[-1] for probe in probes] == ["feedbench.engine.probe"]
    job.until("progress", lambda event: event["unix_s"] > sent_at + 3)
    cli.run("stop")
    assert (job.finish().code, job.alarms()) == (130, [])


def test_doctor_names_the_host_at_fault(cli, make_cluster, data, tmp_path):
    (old := tmp_path / "old/feedbench").mkdir(parents=True)
    (old / "__init__.py").write_text("__version__ = '0.0.1'")
    cluster = make_cluster(sshd_lines={"head": "PubkeyAuthentication no"}, variables={"n3": f"PYTHONPATH={old.parent}"})

    def failures(line):
        checks = cli.run(f"doctor -m retinanet {line} -dd", data).result["checks"]
        return {check["name"]: check["detail"] for check in checks if check["outcome"] == "failed"}

    assert failures("-s n1 n2") == {}
    assert "n3 has 0.0.1" in failures("-s n[1-3]")["version"]
    assert "Check the name" in failures("-s n1 n9")["hosts"]
    assert "ssh wants a password" in failures(f"-s n1 {clusters.address('head')}")["hosts"]
    assert "call themselves n1" in failures(f"-s n1 {clusters.address('n1')}")["hosts"]
    cluster.run("n1", f"mount --bind -o ro {data} {data}")
    cluster.run("n2", f"mount -t tmpfs tmpfs {data}")
    assert failures("-s n1 n2")["same-data"].startswith("n2 sees other files")
    refused = cli.run("training datagen -m retinanet -s n1 n2 -p dataset.num_files_train=9 -dd", cluster.own)
    assert (refused.code, "n2 does not see a file that n1 made" in refused.result["message"]) == (2, True)


def test_watch_follows_a_job_on_other_hosts(cli, cluster):
    reader = "import os, time\nwhile True: open(os.__file__).read(); time.sleep(0.01)"
    launch = [
        installed.file("mpich", "mpiexec"),
        "-hosts",
        "n1:1,n2:2",
        "-n",
        3,
        sys.executable,
        "-c",
        reader,
        "mpi_loop",
    ]
    job = cli.start("watch -s n1 n2 --", *launch)
    seen = job.until("progress", lambda event: sum(bool(rank["read_bytes_per_s"]) for rank in event["ranks"]) == 3)
    assert hosts_of(job) == {0: "n1", 1: "n2", 2: "n2"}
    cluster.run("n2", f"kill -{signal.SIGSTOP.value} {seen['ranks'][2]['pid']}")
    assert job.finding("straggler")["culprits"] == [2]
    cli.run("stop")
    wait_for(lambda: not cluster.leftovers(), "every host to be clear", 10)


def test_a_network_that_joins_no_hosts_is_found_before_the_run(cli, cluster, data):
    for name in ("head", "n1", "n2"):
        cluster.run(
            name,
            "ip link add docker0 up type veth peer name inner; ip addr add 10.78.0.1/24 dev docker0",
        )
    assert cli.run(f"{SHORT} -s n1 n2 -dd", data).code == 0
    job = cli.run(f"{SHORT} -s n1 n2 --interface docker0 -dd", data)
    assert (job.code, "--interface" in job.result["message"]) == (2, True), job.result


def test_after_a_cut_link_and_a_killed_supervisor_no_launcher_stays(cli, cluster, data):
    cli.hurry()
    job = cli.start(LONG, data)
    job.stepping()
    cluster.cut("n2")
    assert cli.processes("bin/ssh ")
    cli.processes("engine.supervisor")[0].kill()
    wait_for(lambda: not cli.processes("bin/mpiexec") + cli.processes("bin/ssh "), "the launcher and ssh to end", 20)


def test_a_supervisor_that_was_paused_blames_no_host(cli, cluster, data):
    cli.hurry()
    job = cli.start(LONG, data)
    job.stepping()
    (supervisor,) = cli.processes("engine.supervisor")
    supervisor.suspend()
    wait_for(lambda: not cluster.leftovers(), "the hosts to give up")
    supervisor.resume()
    assert (job.finish().code, job.alarms(), "was paused for" in job.result["message"]) == (1, [], True)


def test_the_kv_cache_runs_on_each_host_with_a_folder_for_each_rank(cli, cluster, tmp_path):
    line = "kvcache run -m tiny-1b --tensor-parallel 128 --num-users 4 --duration 2 -s n[1-2] --npernode 2 --cache-dir"
    job = cli.run(line, tmp_path / "cache")
    assert (job.code, hosts_of(job)) == (0, {0: "n1", 1: "n1", 2: "n2", 3: "n2"}), job.result
    assert (job.metrics["options"][0]["rank_count"], job.metrics["written_bytes"] > 0) == (4, True)
    assert not list((tmp_path / "cache").iterdir())
