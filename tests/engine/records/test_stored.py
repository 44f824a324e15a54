"""What users have stored opens in every later release. Add a folder for a new format version; never change one."""

import json
from pathlib import Path

import msgspec
import pytest

from feedbench.engine.records import journal, sequence
from feedbench.engine.records.runs import Run

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.mark.parametrize("dataset", sorted(SAMPLES.glob("*/datasets/*")), ids=lambda path: path.name)
def test_stored_datasets_verify_byte_for_byte(cli, tmp_path, dataset):
    (workload := tmp_path / "custom.yaml").write_text("dataset: {format: parquet}")
    named = ["--workload-file", workload] if dataset.name == "custom" else ["-m", dataset.name]
    job = cli.run("training verify -dd", dataset, *named)
    assert (job.code, "every byte" in job.result["message"]) == (0, True)


@pytest.mark.parametrize(
    "run",
    sorted([*SAMPLES.glob("*/runs/2*"), *SAMPLES.glob("format-1/feedbench/2*-kv*"), *SAMPLES.glob("format-2/*/2*")]),
    ids=lambda path: path.name,
)
def test_stored_runs_open_whole(cli, tmp_path, run):
    assert cli.run("attach", run).result["run_id"] == run.name
    assert cli.run("report", run, "--csv", tmp_path / "r.csv", "--html", tmp_path / "r.html").code == 0
    assert cli.run("replay", run).all("progress")[-1]["phase"] == "ending"
    ticks = journal.JournalReader(run / "journal").ticks
    assert ticks[-1].phase == "ending"
    assert len((tmp_path / "r.csv").read_text().splitlines()) == 1 + len(ticks)


@pytest.mark.parametrize("file", sorted(SAMPLES.glob("format-1/*/*/plan.json")), ids=lambda path: path.parent.name)
def test_no_field_of_version_1_is_lost(file):
    stored, now = json.loads(file.read_text()), msgspec.to_builtins(Run(file.parent).plan)
    now |= now["watched"] or now["groups"][0]
    for part in ("target", "placement", "submission"):
        now |= now.get(part, {})
    # These were of every job on a dataset, and are now only of the load that uses them.
    moved = {name for name in ("resumes", "flat_out") if stored.get(name) is False}
    plain = {name: value for name, value in stored.items() if not isinstance(value, dict | list)}
    assert {name for name, value in plain.items() if now.get(name) != value} - moved == {"kind", "version"}
    assert stored.keys() - now.keys() <= {"kind", *moved}


@pytest.mark.parametrize(
    "folder", sorted(path.parent for path in SAMPLES.glob("*/plan.yaml")), ids=lambda path: path.name
)
def test_stored_plans_indexes_and_sequences_open(cli, folder):
    plan = cli.run("training configview --plan", folder / "plan.yaml").result["plan"]
    assert (plan["model"], plan["ranks"], plan["workload"]["train"]["epochs"]) == ("retinanet", 2, 1)
    tree = folder / "datasets/retinanet/train"
    job = cli.run("training run -p metric.au=0 --index", folder / "files.index", "-dd", tree)
    assert job.metrics["read_bytes"] == sum(path.stat().st_size for path in tree.iterdir())
    (file,) = folder.glob("runs/sequences/*")
    assert all((folder / "runs" / member.run_id).is_dir() for member in sequence.load(file).members)


@pytest.mark.parametrize("file", sorted(SAMPLES.glob("*/feedbench/sequences/*.json")), ids=lambda path: path.name)
def test_stored_sweeps_mixes_and_qualifications_open_whole(cli, tmp_path, file):
    stored, where = json.loads(file.read_text()), ("-rd", file.parents[2])
    shown = cli.run("report", file.stem, "--html", tmp_path / "r.html", "--csv", tmp_path / "r.csv", *where).result
    assert (shown["run_status"], shown["conclusion"]) == (stored["status"], stored["conclusion"])
    if qualified := stored["qualification"]:
        assert qualified["metrics"].items() <= shown["metrics"].items()
    elif mix := stored.get("mix"):
        assert {name: group["overlap"] for name, group in shown["groups"].items()} == mix["overlaps"]
    else:
        assert [point["values"] for point in shown["points"]] == stored["values"]
    assert cli.run("compare", file.stem, file.stem, "--max-regression", 5, *where).code == 0
