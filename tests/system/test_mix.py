"""Several loads at once."""

import os
import signal
import urllib.request

import obstore
import pytest
import yaml
from support.datasets import SMALL_MODEL
from support.ports import free_ports
from support.waiting import wait_for

import feedbench

PIPE = 4e6
CHECKPOINTS = {
    "model.num_layers": 1,
    "model.transformer": {"hidden_size": 256, "ffn_hidden_size": 896, "vocab_size": 256},
    "checkpoint": {"num_checkpoints_write": 2, "num_checkpoints_read": 0, "time_between_checkpoints": 0},
}


def training(data, **more):
    params = {"train.computation_time": 0.05, "metric.au": 0.01}
    return {"job": "training", "model": "retinanet", "data-dir": str(data), "params": params} | more


def saving(folder, **more):
    own = {"job": "checkpointing", "model": "llama3-8b", "num-processes": 1, "checkpoint-folder": str(folder)}
    return own | {"params": CHECKPOINTS} | more


@pytest.fixture
def mix_of(tmp_path):
    def write(duration, **groups):
        (file := tmp_path / "mix.yaml").write_text(yaml.dump({"duration": duration, "groups": groups}, sort_keys=False))
        return file

    return write


def all_at_work(job, *names):
    for name in names:
        job.until("progress", lambda e, name=name: (e["group"], e["alone"]) == (name, False) and e["totals"]["step"])


@pytest.mark.alone
def test_groups_share_one_pipe_and_each_ones_loss_is_told(cli, data_in_memory, mount, mix_of, tmp_path):
    storage = mount(data_in_memory, bandwidth=PIPE)
    file = mix_of(8, early=training(storage.path), late=training(storage.path, **{"start-after": 3}))
    job = cli.run("mix --label lab --html", page := tmp_path / "mix.html", file)
    early, late = job.result["groups"].values()
    assert (job.code, job.result["status"], job.result["label"], early["alone"]["status"]) == (
        0,
        "passed",
        "lab",
        "passed",
    )
    # The server's own account, of the last seconds in which both read.
    reads = storage.calls("read")
    served = sum(call.size for call in reads if -3.5 < call.at - reads[-1].at <= -0.5) / 3
    assert sum(each["overlap"]["beside"]["bytes_per_s"] for each in (early, late)) == pytest.approx(served, rel=0.1)
    assert [each["slowdown_percent"] for each in (early, late)] == pytest.approx([50, 50], abs=10)
    # Over its whole run, the early one lost less.
    assert early["metrics"]["read_bytes_per_s"] > 0.6 * early["alone"]["metrics"]["read_bytes_per_s"]
    starts = [run["work_times"]["start_s"] for run in job.result["runs"][2:]]
    assert starts[1] - starts[0] == pytest.approx(3, abs=0.2)
    assert all(words in page.read_text() for words in ("Throughput together", "&#9632; early", "&#9632; late"))
    assert "Beside the others" in cli.text("report", job.result["run_id"]).stdout


@pytest.mark.parametrize("writes", [1, 0])
def test_a_checkpoint_that_would_outlast_the_mix_is_cut_short(cli, mount, mix_of, tmp_path, writes):
    (tmp_path / "disk").mkdir()
    params = CHECKPOINTS | {"model.num_layers": 100}
    (plan := tmp_path / "plan.yaml").write_text(yaml.dump(saving(tmp_path / "disk", params=params)))
    assert cli.run("checkpointing run --plan", plan).code == 0
    params["checkpoint"] = {"num_checkpoints_write": writes, "num_checkpoints_read": 1, "time_between_checkpoints": 0}
    storage = mount(tmp_path / "disk", bandwidth=2 * PIPE, writable=True)
    group = cli.run("mix --no-baseline", mix_of(2, save=saving(storage.path, params=params))).result["groups"]["save"]
    (cut,) = group["metrics"]["writes" if writes else "reads"]
    assert (group["status"], cut["partial"], "Wrote 0 and read 0" in group["message"]) == ("completed", True, True)
    assert cut["bytes"] / cut["slowest_s"] < 2.2 * PIPE


def test_an_upload_is_cut_short_too(cli, s3, mix_of):
    params = CHECKPOINTS | {"model.num_layers": 10_000}
    group = cli.run("mix --no-baseline", mix_of(1, save=saving(url := s3.new_prefix(), params=params))).result[
        "groups"
    ]["save"]
    stored = sum(obstore.head(s3.store, key)["size"] for key in s3.keys(url))
    assert (group["status"], [each["bytes"] for each in group["metrics"]["writes"]]) == ("completed", [stored])


def test_every_load_repeats_its_work(cli, data, mix_of, tmp_path, monkeypatch):
    cli.run(f"modelload datagen {SMALL_MODEL} --model-dir", tmp_path / "model")
    cli.run("kvcache maketrace --requests 3", trace := tmp_path / "trace.jsonl")
    small = {"job": "kvcache", "model": "tiny-1b", "tensor-parallel": 512}
    rounds = CHECKPOINTS | {
        "checkpoint": {"num_checkpoints_write": 1, "num_checkpoints_read": 1, "time_between_checkpoints": 0.1}
    }
    file = mix_of(
        600,
        save=saving(tmp_path / "save", params=rounds),
        load={"job": "modelload", "model-dir": str(tmp_path / "model"), "method": "direct"},
        check={"job": "verify", "model": "retinanet", "data-dir": str(data)},
        serve=small | {"num-users": 2, "cache-dir": str(tmp_path / "serve")},
        replay=small | {"trace": str(trace), "cache-dir": str(tmp_path / "replay")},
    )
    for name, value in cli.env.items():
        monkeypatch.setenv(name, value)
    groups = feedbench.run("mix", file=file, duration=8, no_baseline=True).groups
    assert {name: each.status for name, each in groups.items()} == dict.fromkeys(groups, "completed")
    assert {(each.alone, each.slowdown_percent) for each in groups.values()} == {(None, None)}
    save, load, check, serve, replay = (each.metrics for each in groups.values())
    assert [each.number for each in save.writes[:2] + save.reads[:1]] == [1, 2, 1]
    assert (load.read_bytes > 2 * load.model_bytes, check.files > 0, serve.requests > 0) == (True, True, True)
    assert (replay.requests > 3, replay.stored_blocks > replay.hit_blocks / 10) == (True, True)


@pytest.mark.parametrize(("fault", "status", "code"), [("hold", "stalled", 4), ("fail", "failed", 1)])
def test_a_fault_is_named_as_its_groups_own(cli, data, mount, mix_of, fault, status, code):
    cli.hurry()
    storage = mount(data)
    job = cli.start("mix --no-baseline --stall-timeout 5", mix_of(12, well=training(data), ill=training(storage.path)))
    all_at_work(job, "ill")
    storage.mark(fault)
    job.finding("storage-hang" if fault == "hold" else "io-error")
    job.finish()
    assert (job.code, [each["status"] for each in job.result["groups"].values()]) == (code, ["passed", status])
    assert {(found["group"], found["summary"][:5]) for found in job.alarms()} == {("ill", "ill: ")}
    assert job.result["message"].startswith(f"Group ill {status}")


def test_prometheus_has_every_group_and_a_stop_ends_them_all(cli, data, mix_of, tmp_path):
    (port,) = free_ports(1)
    file = mix_of(600, a=training(data), b=training(data), later=saving(tmp_path, **{"start-after": 500}))
    all_at_work(job := cli.start(f"mix --no-baseline --prometheus {port}", file), "a", "b")
    text = (
        urllib.request.build_opener(urllib.request.ProxyHandler({}))
        .open(f"http://127.0.0.1:{port}/metrics")
        .read()
        .decode()
    )
    assert (text.count("# TYPE feedbench_read_bytes_total"), text.count('feedbench_run_info{alone="false",group=')) == (
        1,
        3,
    )
    assert cli.run("stop", job.all("started")[0]["run_id"]).code == 0
    assert (job.finish().code, {each["status"] for each in job.result["groups"].values()}) == (130, {"stopped"})
    wait_for(lambda: not cli.processes("feedbench.engine"), "every process to end")
    assert not job.alarms()


def test_no_group_waits_for_a_mix_that_was_killed(cli, data, mix_of):
    assert cli.run("mix --detach --no-baseline", mix_of(2, a=training(data), b=training(data))).code == 0
    os.kill(cli.processes("engine.sequences")[0].pid, signal.SIGKILL)
    wait_for(lambda: not cli.processes("feedbench.engine"), "every process to end")
    assert cli.run("runs").result["sequences"][0]["status"] != "running"


def test_the_console_shows_the_groups_together(terminal, data, mix_of, tmp_path):
    file = mix_of(600, train=training(data), save=saving(tmp_path, **{"start-after": 500}))
    terminal.type(f"feedbench mix --no-baseline {file}; echo code $?")
    terminal.shows("mix of train, save", "─ train ─", "─ save ─", "training", "waiting")
    terminal.press("Enter")
    terminal.shows("retinanet on 1 x b200", "computing")
    terminal.press("Escape")
    terminal.shows("mix of train, save")
    terminal.press("s")
    terminal.shows("The runs beside it stop too.")
    terminal.press("y")
    terminal.shows("The mix: Stopped on request.")
    terminal.press("q")
    terminal.shows("code 130")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"num-procesess": 2}, "unknown setting 'num-procesess'"),
        ({"num-users": 2}, "unknown setting 'num-users'"),
        ({"num-processes": "many"}, "num-processes"),
        ({"start-after": 5}, "start-after"),
        ({"job": "datagen"}, "no work to repeat"),
        ({"job": None}, "has to be one of"),
        ({"division": "closed"}, "division has no meaning"),
        ({"params": {"model.layers": 1}}, "model.layers"),
        ({"checkpoint-folder": "link"}, "checkpoint-folder: it would share"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_refused_with_the_group_and_the_key(cli, mix_of, tmp_path, monkeypatch, changes, words):
    monkeypatch.chdir(tmp_path)
    os.mkdir("folder")
    os.symlink("folder", "link")
    job = cli.run("mix", mix_of(5, good=saving("folder"), bad=saving("other", **changes)))
    assert (job.code, "group 'bad': " in job.result["message"], words in job.result["message"]) == (2, True, True)
    assert (os.listdir("folder"), list(cli.results.glob("*/*/plan.json"))) == ([], [])
