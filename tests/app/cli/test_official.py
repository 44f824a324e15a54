"""--official, against a stand-in for mlpstorage that prints what it was given."""

import os

import pytest
from support.cli import FEEDBENCH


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
