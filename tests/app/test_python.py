"""The Python API, called in this process as a notebook would."""

import pytest
from support.datasets import SMALL
from support.ports import free_ports

import feedbench

QUICK = {"train.epochs": 1, "metric.au": 0}


@pytest.fixture(autouse=True)
def results(cli, monkeypatch):
    for name in ("FEEDBENCH_RESULTS_DIR", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, cli.env[name])


def test_a_result_is_the_one_that_the_command_line_gives(cli, data):
    result = feedbench.run(
        "training", model="retinanet", num_accelerators=2, data_dir=data, params=QUICK, o_direct=False
    )
    assert (result.status, result.metrics.steps) == ("passed", 25)
    assert result.to_dict() == cli.run("attach", result.run_id).result
    assert feedbench.load(result.run_id) == feedbench.load(result.run_dir) == result


def test_samples_have_the_columns_of_the_csv(cli, tmp_path):
    settings = ["dataset.num_files_train=50", *SMALL["retinanet"]]
    result = feedbench.run("datagen", model="retinanet", num_processes=2, data_dir=tmp_path / "a b", params=settings)
    cli.run("report", result.run_id, "--csv", tmp_path / "r.csv")
    header, *rows = (tmp_path / "r.csv").read_text().splitlines()
    table = feedbench.load(result.run_dir).samples()
    assert (table.column_names, table.num_rows) == (header.split(","), len(rows))


def test_a_started_run_is_followed_and_stopped(data):
    run = feedbench.start("training", model="retinanet", data_dir=data, params={"train.epochs": 1000})
    events = []
    for event in run.events():
        events.append(event)
        if event["event"] == "progress" and event["totals"]["step"]:
            run.stop()
    assert (events[0]["event"], events[0]["run_id"]) == ("started", run.run_id)
    assert (events[-1], events[-1]["status"]) == (run.wait().to_dict(), "stopped")


def test_loops_give_one_result_of_all_runs(data):
    result = feedbench.run("training", model="retinanet", num_accelerators=4, data_dir=data, params=QUICK, loops=2)
    assert (result.status, len(result.runs)) == ("passed", 2)
    assert result.metrics.read_bytes == sum(each.metrics.read_bytes for each in result.runs)


def test_a_run_that_fails_returns_its_result(cli, tmp_path):
    cli.datagen(tmp_path / "data", "retinanet", 20, *SMALL["retinanet"])
    next((tmp_path / "data/retinanet/train").iterdir()).write_bytes(b"short")
    assert feedbench.run("verify", model="retinanet", data_dir=tmp_path / "data").status == "failed"


@pytest.mark.parametrize(
    ("job", "arguments", "message"),
    [
        ("trainig", {}, "datagen, verify, training"),
        ("training", {"model": "retinanet", "o_direkt": False}, "no argument 'o_direkt'"),
        ("training", {"model": "retinanet", "dry_run": True}, "no argument 'dry_run'"),
        ("training", {"model": "retinanet", "num_accelerators": 0}, "not from 1 to"),
        ("training", {"model": "retinanet", "data_dir": "/no/such/folder"}, "no dataset in"),
        ("checkpointing", {"model": "llama3-8b", "params": {"model.layers": 1}}, "model.num_layers"),
    ],
)
def test_bad_arguments_are_refused(cli, job, arguments, message):
    with pytest.raises(feedbench.Refusal, match=message):
        feedbench.start(job, **arguments)
    assert not cli.results.exists()


def test_one_run_after_another_serves_metrics_on_the_same_port(data):
    same = {"model": "retinanet", "params": QUICK, "prometheus": free_ports(1)[0]}
    # The exception is kept, as a notebook keeps it.
    with pytest.raises(feedbench.Refusal) as refused:
        feedbench.run("training", data_dir="/no/such/folder", **same)
    assert [feedbench.run("training", data_dir=data, **same).status for _ in range(2)] == ["passed"] * 2
    assert "no dataset in" in str(refused.value)
