"""Workload files as DLIO's users have them."""

import pytest
from support.upstream import LLAMA_8B

from feedbench.workloads import dlio
from feedbench.workloads.errors import Refusal


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "workload.yaml").write_text(text)
        return tmp_path / "workload.yaml"

    return write


def test_version_1s_spellings(file):
    found = dlio.load(file("model: unet3d\ndataset: {format: npz, record_length: 1000, record_length_stdev: 10}"))
    dataset = found.workload.dataset
    assert (found.model, dataset.record_length_bytes, dataset.record_length_bytes_stdev) == ("unet3d", 1000, 10)


@pytest.mark.parametrize(
    ("storage", "folder"),
    [
        ("{storage_type: s3, storage_root: bucket}", "s3://bucket/data/unet3d"),
        ("{storage_type: local_fs, storage_root: /absent}", "/absent/data/unet3d"),
    ],
)
def test_the_data_folder_is_taken_from_the_storage_root(cli, file, storage, folder):
    path = file(f"model: {{name: unet3d}}\ndataset: {{data_folder: data/unet3d}}\nstorage: {storage}")
    assert cli.run("training configview --workload-file", path).result["plan"]["folder"] == folder


@pytest.mark.parametrize(
    "text", ["reader: {batch_size: 2}\ntrain: {}\nreader: {read_threads: 3}", "train:\n  epochs: 1\n  epochs: 2"]
)
def test_a_repeated_key_is_refused_with_its_lines(file, text):
    with pytest.raises(Refusal, match=r"twice, on lines \d and 3"):
        dlio.load(file(text))


def test_aliases_work_until_they_multiply_past_the_limit(file):
    assert dlio.load(file("reader: {batch_size: &n 3, read_threads: *n}")).workload.reader.read_threads == 3
    nested = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30))
    with pytest.raises(Refusal, match="aliases written out"):
        dlio.load(file(nested))


def test_a_checkpoint_file_spreads_the_whole_model_over_the_processes(cli, file):
    four, eight = (cli.run(f"checkpointing datasize -np {n} --workload-file", file(LLAMA_8B)).result for n in (4, 8))
    assert (four["subset"], four["checkpoint_bytes"]) == (False, pytest.approx(eight["checkpoint_bytes"], rel=1e-4))


def test_what_a_checkpoint_file_leaves_out_has_dlios_default(file):
    workload = dlio.load(file("model: {name: llama_8b, num_layers: 2}\nworkflow: {train: false}")).workload
    assert (workload.model.parallelism.zero_stage, workload.model.transformer.hidden_size) == (0, 2048)
    assert not workload.checkpoint.fsync
