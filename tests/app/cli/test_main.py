import subprocess
import sys

import pytest


def test_datasize_shows_the_bound_that_decides(cli):
    line = "training datasize -m unet3d -at b200 -ma 8 -cm 184 -nc 8"
    result = cli.run(line).result
    assert (result["num_files_train"], result["bound_by"]) == (53907, "memory")
    assert result["total_disk_bytes"] == 53907 * 146600628
    assert cli.run(line, "--edition=2.0").result["num_files_train"] == 53906
    (deciding,) = [text for text in cli.text(line).stdout.splitlines() if "decides" in text]
    assert "by memory  53,907" in deciding


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("training run -m unet", "Choose one of"),
        ("training run -m flux -na 0", "--num-accelerators"),
        ("training run -m flux -p reader.threads=2", "reader.read_threads"),
        ("training run -m flux --no-such-flag", "--no-such-flag"),
        ("training run -m flux", "no dataset in"),
        ("training run -m flux --skip-check spaec", "space"),
        ("training datagen -m retinanet -p dataset.num_samples_per_file=2", "one sample"),
        ("training datagen -m retinanet -p dataset.file_prefix=../x", "file_prefix"),
        ("training datagen -m unet3d -p dataset.num_files_train=1e9", "Not enough space"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(cli, tmp_path, line, message):
    job = cli.run(line, "-dd", tmp_path / "data")
    assert (job.code, job.result["status"]) == (2, "refused")
    assert message in job.result["message"]
    assert job.stderr == f"feedbench: {job.result['message']}\n"
    assert not list(tmp_path.iterdir())


def test_an_unknown_run_is_refused(cli):
    assert cli.run("attach").code == cli.run("stop nothing").code == 2
    assert cli.run("runs").result["runs"] == []


@pytest.mark.parametrize(
    ("module", "banned"),
    [
        ("engine.watch.tracking", {"msgspec", "psutil", "argparse", "logging"}),
        ("app.cli.main", {"ctypes", "socket", "logging", "feedbench.engine.diagnosis"}),
        ("app.cli.jobs", {"textual", "rich", "mpi4py", "torch", "pyarrow", "numpy", "zmq", "importlib.metadata"}),
        ("app.console.app", {"mpi4py", "torch"}),
        ("engine.jobs.training.loop", {"textual", "rich", "pyarrow", "zmq", "torch"}),
        ("engine.jobs.dataset.feed", {"difflib", "google_crc32c", "logging", "shutil", "tempfile"}),
    ],
)
def test_each_process_loads_only_what_it_needs(module, banned):
    code = f"import sys, feedbench.{module}; print(*sys.modules)"
    assert not banned & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_verbose_prints_the_log_that_the_run_folder_keeps_and_no_secret(cli, data):
    cli.env["AWS_SECRET_ACCESS_KEY"] = secret = "wJalrXUtnFEMIK7MDENGbPxRfiCY"
    line = f"training run --verbose -m retinanet -p train.epochs=1 metric.au=0 --mpi-params '-genv KEY {secret}' -dd"
    job = cli.run(line, data)
    kept = (job.run_dir / "supervisor.log").read_text()
    for text in ("Launching the ranks: ", "has joined", "The phase is now training", "has ended as passed"):
        assert text in kept
    assert "Launching the ranks: " in job.stderr
    assert secret not in kept + job.stderr
