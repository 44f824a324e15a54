"""`check` on results that other tools wrote."""

import pytest
from support.upstream import LLAMA_8B, ON_B200, RETINANET, at, checkpoint_run, training_run

SIX = range(0, 18, 3)


def failed_rules(result):
    return {line["check"] for line in result["verdict"]["lines"] if line["outcome"] == "invalid"}


def test_one_of_mlpstorages_runs(cli, tmp_path):
    # In the published results, large files were replaced by a line of text.
    (training_run(tmp_path / "a") / "training_1_metadata.json").write_text("PRUNED BY STAFF")
    job = cli.run("check", tmp_path / "a")
    assert (job.code, job.result["division"], "not JSON" in job.stderr) == (0, "closed", True)
    assert (job.metrics["samples_per_s"], job.metrics["read_bytes"]) == (925, None)
    details = {line["check"]: line["detail"] for line in job.result["verdict"]["lines"]}
    assert (details["workload"], "2,127,822" in details["dataset_size"]) == ("retinanet on mi355", True)
    assert cli.run("check", training_run(tmp_path / "b", au=80)).code == 3
    assert cli.run("check", tmp_path / "a/dlio_config").code == 2


@pytest.mark.parametrize(("minutes", "code"), [(SIX, 0), (SIX[:5], 3), ((*SIX[:5], 30), 3)])
def test_a_series_is_six_runs_in_a_row_and_the_first_is_not_scored(cli, tmp_path, minutes, code):
    for minute in minutes:
        training_run(tmp_path / "run" / str(minute), minute, au=91 if minute else 50)
    assert cli.run("check", tmp_path / "run").code == code


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        pytest.param([{"config": RETINANET}] * 3 + [{"config": ON_B200}] * 3, 2, id="two accelerator types"),
        pytest.param([{"num_accelerators": 2 * n} for n in range(1, 7)], 6, id="a sweep"),
        pytest.param([{}] * 12, 2, id="two whole series"),
    ],
)
def test_runs_of_several_series_in_one_folder_are_not_closed(cli, tmp_path, settings, count):
    for number, changes in enumerate(settings):
        training_run(tmp_path / "run" / str(number), 3 * number, **changes)
    job = cli.run("check", tmp_path / "run")
    assert (job.code, job.result["division"], len(job.result["series"])) == (3, "invalid", count)


@pytest.mark.parametrize("line", ["check", "validate", "reports reportgen --results-dir"])
def test_the_top_of_a_tree_has_each_series_judged(cli, tmp_path, line):
    system = tmp_path / "tree/closed/lab/results/system"
    for minute in SIX:
        training_run(system / f"training/retinanet/run/{minute}", minute)
    training_run(system / "training/retinanet/datagen/0")
    checkpoint_run(system / "checkpointing/llama3-8b/0", 20, 10, 10)
    job = cli.run(line, tmp_path / "tree")
    found = [(len(series["run_dirs"]), series["division"]) for series in job.result["series"]]
    assert (job.code, found) == (0, [(6, "closed"), (1, "closed")])


def test_a_run_that_cannot_be_read_keeps_a_tree_from_passing(cli, tmp_path):
    checkpoint_run(tmp_path / "tree/a/0", 0, 10, 10)
    (checkpoint_run(tmp_path / "tree/b/0", 0, 10, 10) / "summary.json").write_text("{")
    job = cli.run("check", tmp_path / "tree")
    assert (job.code, "1 run could not be read" in job.result["message"]) == (3, True)


@pytest.mark.parametrize(("read_invoked", "division"), [(at(2, 40), "closed"), (at(2, 55), "invalid")])
def test_the_gap_between_writing_and_reading_is_that_between_the_commands(cli, tmp_path, read_invoked, division):
    """By DLIO's own times the two are a minute apart."""
    checkpoint_run(tmp_path / "c/w", 0, 10, 0, metadata={"invocation_end_time": at(2, 20)})
    checkpoint_run(tmp_path / "c/r", 3, 0, 10, metadata={"invocation_start_time": read_invoked})
    assert cli.run("check", tmp_path / "c").result["division"] == division


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param((0, 10), (10, 0), id="reads before writes"),
        pytest.param((10, 0), (0, 10, LLAMA_8B.replace("num_layers: 32", "num_layers: 16")), id="another model"),
    ],
)
def test_reads_that_are_not_of_the_written_checkpoints_make_no_pair(cli, tmp_path, first, second):
    checkpoint_run(tmp_path / "c/1", 0, *first)
    checkpoint_run(tmp_path / "c/2", 2, *second)
    job = cli.run("check", tmp_path / "c")
    assert (job.code, [len(series["run_dirs"]) for series in job.result["series"]]) == (3, [1, 1])


def test_the_metadatas_host_count_wins(cli, tmp_path):
    miscounted = {"num_hosts": 4, "num_accelerators": 6, "host_memory_GB": [32] * 4}
    assert "equal_ranks" in failed_rules(cli.run("check", training_run(tmp_path / "a", **miscounted)).result)
    run = training_run(tmp_path / "b", metadata={"system_info": {"num_hosts": 2}}, **miscounted)
    assert failed_rules(cli.run("check", run).result) == set()


@pytest.mark.parametrize(("settings", "producer"), [(".hydra", "DLIO"), ("configs", "MLPerf Storage 1.0")])
def test_results_of_dlio_and_of_version_1_open_but_cannot_be_submitted(cli, tmp_path, settings, producer):
    result = cli.run("report", training_run(tmp_path / "a", settings=settings)).result
    assert (result["producer"], result["division"], result["metrics"]["au_percent"]) == (producer, "whatif", 91.5)
