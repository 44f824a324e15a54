"""--official, against a stand-in for mlpstorage that prints what it was given."""

import os
import shlex

import pytest
from support.cli import FEEDBENCH
from support.ports import free_ports


@pytest.fixture
def install(cli, tmp_path):
    def make(help_text=""):
        script = f'#!/bin/sh\ncase "$*" in *--help) echo {help_text}; exit;; esac\n'
        (tool := tmp_path / "mlpstorage").write_text(script + 'echo "$@"; command -v mpirun; exit 6\n')
        tool.chmod(0o755)
        cli.env["PATH"] = f"{os.path.dirname(FEEDBENCH)}:{tmp_path}"

    return make


def given(job):
    (printed,) = (job.run_dir / "output.log").read_text().splitlines()
    return printed


def test_it_runs_under_watch_without_our_mpirun(cli, install, data):
    install()
    job = cli.run("training run -m retinanet --official -dd", data)
    assert (job.code, given(job).split()[:5]) == (6, ["whatif", "training", "retinanet", "run", "file"])


def test_flags_and_keys_that_only_it_takes_are_passed_on(cli, install, data):
    install()
    flags = ["--allow-run-as-root", "--mpi-btl tcp", "--exec-type docker", "--loops 2", "--mpi-params=-x"]
    keys = ["dataset.compression=gzip", "reader.pin_memory=false", "reader.a_later_key=1"]
    job = cli.run(f"training run -m retinanet --official {' '.join(flags)} -p {' '.join(keys)} -dd", data)
    assert [words for words in (*flags, *keys) if words not in given(job)] == []


@pytest.mark.parametrize("takes_it", [False, True])
def test_checkpointing_gets_an_accelerator_type_only_if_this_release_takes_one(cli, install, tmp_path, takes_it):
    install("--accelerator-type" * takes_it)
    line = f"checkpointing run -m llama3-8b --official --dry-run -cf {tmp_path}"
    assert ("--accelerator-type b200" in cli.run(line, "-at", "b200").result["official_command"]) == takes_it
    assert cli.run(line).code == 2 * takes_it


@pytest.mark.parametrize(("leaves", "code"), [("summary.json", 0), ("dlio.log", 1)])
def test_exit_code_0_is_believed_only_with_a_summary_and_its_tree_stays_its_own(cli, tmp_path, data, leaves, code):
    (theirs := tmp_path / "official").mkdir()
    run = theirs / "whatif/lab/results/s/training/retinanet/run/20260701_100000"
    script = f"#!/bin/sh\nmkdir -p {run}; echo {{}} > {run}/{leaves}; echo {{}} > {run}/training_metadata.json\n"
    (tool := tmp_path / "mlpstorage").write_text(script)
    tool.chmod(0o755)
    cli.env["PATH"] += f":{tmp_path}"
    job = cli.run("training run -m retinanet --official -rd", theirs, "-dd", data)
    assert (job.code, str(run) in job.result["message"], os.listdir(theirs)) == (code, True, ["whatif"])


def test_our_own_run_stays_out_of_a_folder_that_mlpstorage_has_claimed(cli, tmp_path, data):
    (theirs := tmp_path / "official").mkdir()
    (theirs / "mlperf-results.yaml").write_text("orgname: lab")
    job = cli.run("training run -m retinanet -p train.epochs=1 -rd", theirs, "-dd", data)
    assert os.listdir(theirs) == ["mlperf-results.yaml"]
    assert cli.run("report -rd", theirs).result["run_id"] == job.result["run_id"]


def test_the_script_has_every_flag_and_both_halves_of_a_checkpoint_series(cli, install, tmp_path):
    install("--accelerator-type --checkpoint-subset")
    line = "checkpointing configview -m llama3-70b -np 8 -at b200 --checkpoint-subset --series --allow-run-as-root"
    script = tmp_path / "run.sh"
    assert cli.run(line, "-cf", tmp_path, "--script", script).code == 0
    writing, dropping, reading = (
        line for line in script.read_text().splitlines() if "checkpointing run" in line or "drop_caches" in line
    )
    assert ("-read 0" in writing, "sudo" in dropping, "-write 0" in reading) == (True, True, True)
    assert all(flag in reading for flag in ("--accelerator-type b200", "--checkpoint-subset", "--allow-run-as-root"))


@pytest.mark.parametrize("job", ["training configview -m retinanet -dd", "checkpointing configview -m llama3-8b -cf"])
def test_the_command_that_we_print_for_s3_is_taken_back_with_the_store_out_of_reach(cli, job):
    cli.env |= {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "unguessable"}
    cli.env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{free_ports(1)[0]}"
    shown = cli.run(job, "s3://bench/a/b").result
    cli.env |= shown["official_settings"]
    words = ["configview" if word == "run" else word for word in shlex.split(shown["official_command"])]
    assert cli.run("", *words[1:]).result["plan"]["folder"] == shown["plan"]["folder"]


def test_a_checkpoint_folder_that_repeats_the_bucket(cli):
    cli.env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{free_ports(1)[0]}"
    keys = "storage.storage_type=s3 storage.storage_root=bench checkpoint.checkpoint_folder=bench/ckpt"
    shown = cli.run(f"checkpointing configview -m llama3-8b -p {keys}").result
    assert shown["plan"]["folder"] == "s3://bench/ckpt/llama3-8b"
