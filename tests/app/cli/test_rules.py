"""The verdict before a run, and mlpstorage's command lines. Nothing here starts a rank."""

import shlex

import pytest

RETINANET = "training run -m retinanet -na 8 -cm 1024 -p dataset.num_files_train=17022570"
LLAMA = "checkpointing run -m llama3-"


@pytest.fixture
def preview(cli):
    """The tests name other hosts, so that neither this one's memory nor its mounts matter."""
    return lambda line, *more: cli.run(line, *more, "--dry-run", "-dd", "/absent/d", "-cf", "/absent/c")


@pytest.mark.parametrize(
    ("line", "division", "rule"),
    [
        (f"{RETINANET} -s a", "closed", None),
        (f"{RETINANET} reader.read_threads=32 storage.storage_options.prefetch_window=8 -s a", "closed", None),
        (f"{RETINANET} dataset.format=npz -s a", "open", "3.6.2"),
        (f"{RETINANET} framework=tensorflow -s a", "open", "3.6.2"),
        (f"{RETINANET} reader.batch_size=25 -s a", "invalid", "3.6.2"),
        (f"{RETINANET} dataset.num_files_train=17022569 -s a", "invalid", "3.1.2"),
        (f"{RETINANET} dataset.num_files_train=1e8 -s a:5 b:3", "invalid", "3.3.6"),
        (f"{RETINANET} -s a --edition 2.0", "whatif", "G 2"),
        ("training run -m dlrm -cm 247 -s a -p dataset.num_files_train=1135", "whatif", "2.1.11"),
        ("training run -m dlrm -cm 247 -s a -p dataset.num_files_train=1134", "invalid", "3.1.2"),
        ("training run -m resnet50 -cm 64 -s a --o-direct", "invalid", "G 10"),
        (f"{LLAMA}8b -np 8 -s a", "closed", None),
        (f"{LLAMA}8b -np 16 -s a b", "open", "4.6.1"),
        (f"{LLAMA}8b -np 8 -ncw 3 -ncr 3 -s a", "open", "4.7.1"),
        (f"{LLAMA}8b -np 8 -s a b c d", "invalid", "4.6.2"),
        (f"{LLAMA}8b -s a -p model.num_layers=2", "invalid", "4.6.3"),
        (f"{LLAMA}70b -np 8 -s a", "invalid", "4.3.5"),
        (f"{LLAMA}70b -np 8 -s a --edition 2.0 --drop-caches", "closed", None),
        (f"{LLAMA}8b -s a -p checkpoint.fsync=false", "invalid", "4.3.2"),
    ],
)
def test_the_verdict_and_the_official_command_agree(preview, line, division, rule):
    result = preview(line).result
    assert result["division"] == division
    deciding = [found for found in result["verdict"]["lines"] if found["outcome"] == division]
    assert [(found["rule"], bool(found["fix"])) for found in deciding] == [(rule, True)] * bool(rule)
    # The printed command, with only the program's name changed, is the same plan.
    program, *words = shlex.split(result["official_command"])
    again = preview(shlex.join(words), "--edition", result["plan"]["edition"]).result
    assert (program, again["plan"]["workload"]) == ("mlpstorage", result["plan"]["workload"])


def test_closed_refuses_with_the_minimum_unless_told_otherwise(preview):
    line = (
        "closed training retinanet run file -at b200 -na 8 -cm 256 -s n1 n2 -sn lab1 --params dataset.num_files_train="
    )
    assert preview(line + "8511285").result["division"] == "closed"
    refused = preview(line + "8511284")
    assert (refused.code, "dataset.num_files_train=8511285" in refused.result["message"]) == (2, True)
    for words in (["--skip-check", "dataset-size"], ["-aip"]):
        assert preview(line + "8511284", *words).result["division"] == "invalid"
    assert "not submitted" in preview("training run --closed -m flux -s a").result["message"]


@pytest.mark.parametrize(
    "line",
    [
        "training run --closed -m unet3d -g h100 -na 8 -cm 256 -s n1 n2 --params dataset.num_files_train=28000",
        "training run --closed --file -m unet3d -g h100 -na 8 -cm 256 -s n1,n2 --param dataset.num_files_train=28000",
        "closed training unet3d run file -at b200 -na 8 -cm 256.0 -s n1 n2 -sn lab1 -p dataset.num_files_train=28000",
        "closed checkpointing run file -m llama3-8b -np 8 -cm 256 -s n1 -sn lab1",
    ],
)
def test_each_generation_of_command_line(preview, line):
    job = preview(line, "--allow-run-as-root", "--mpi-btl", "tcp", "--mpi-bin", "mpiexec")
    assert (job.result["division"], job.result["plan"]["ranks"], job.result["plan"]["mode"]) == ("closed", 8, "closed")
    assert "no meaning here: --allow-run-as-root --mpi-btl" in job.stderr


@pytest.mark.parametrize(
    "words", ["--exec-type docker", "--object", "--mpi-params=-x", "-p dataset.compression=gzip", "-nc 2", "-s a b"]
)
def test_what_we_cannot_honour_is_refused(cli, data, words):
    assert cli.run(f"training run -m retinanet -na 2 {words} -dd", data).code == 2


def test_the_config_file_overrides_flags_and_variables_fill_in(cli, tmp_path):
    text = "\ufeffnum_accelerators: 4\r\nhosts: [a, b]\r\no-direct: false\r\n"
    text += "params:\r\n  reader:\r\n    read_threads: 3\r\n"
    (config := tmp_path / "c.yaml").write_text(text)
    cli.env["MLPSTORAGE_DATA_DIR"] = "/from/env"
    plan = cli.run("training configview -m flux -na 2 --o-direct -c", config).result["plan"]
    assert (plan["ranks"], len(plan["hosts"]), plan["folder"]) == (4, 2, "/from/env/flux")
    assert (plan["workload"]["reader"]["read_threads"], plan["workload"]["reader"]["odirect"]) == (3, False)
    config.write_text("num_accelerator: 4\n")
    assert f"In {config}" in cli.run("training configview -m flux -c", config).result["message"]


def test_a_config_file_says_which_typed_flags_it_overrode(cli, tmp_path):
    (config := tmp_path / "c.yaml").write_text("num_accelerators: 4\nsystemname: lab\nparams: [train.epochs=3]\n")
    job = cli.run("training configview -m flux -na 2 -p train.epochs=1 -c", config)
    assert "overrides what was typed for train.epochs (now 3), --num-accelerators.\n" in job.stderr


def test_a_line_that_fits_the_other_edition_is_told_so(preview):
    job = preview(f"{LLAMA}70b -np 8 -s a --closed --drop-caches")
    assert (job.code, "fits CLOSED in edition 2.0: add --edition 2.0" in job.result["message"]) == (2, True)


@pytest.mark.parametrize(
    "words", ["-na 51", "-p dataset.num_files_train=1201", "--series --loops 2", "--mpi-params=-x", "--closed"]
)
def test_a_dry_run_refuses_what_the_run_would(cli, data, words):
    dry, real = (cli.run(f"training run -m retinanet {words} {more} -dd", data) for more in ("--dry-run", ""))
    assert (dry.code, dry.result["message"]) == (2, real.result["message"])


@pytest.mark.parametrize("memory", ["", "-cm 0.5", "-cm 100000"])
def test_the_count_that_datasize_advises_is_the_least_that_a_run_accepts(cli, memory):
    files = cli.run(f"training datasize -m retinanet -ma 2 {memory}").result["num_files_train"]
    line = f"training configview -m retinanet -na 2 {memory} --closed --skip-check separation -p"
    assert [cli.run(line, f"dataset.num_files_train={count}").code for count in (files, files - 1)] == [0, 2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-dd s3:/bucket/x", "s3://BUCKET/PREFIX"),
        ("-na 1.000", "could mean 1 or 1000"),
        ("-p train.computation_time=0,323", "as in 0.323"),
        ("-s n1 4", "NAME:4"),
    ],
)
def test_a_value_with_two_readings_is_refused(cli, words, message):
    job = cli.run(f"training configview -m unet3d {words}")
    assert (job.code, message in job.result["message"]) == (2, True)
