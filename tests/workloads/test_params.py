import pytest

from feedbench.workloads import params, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.workload import Reader, Workload


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("dataset.num_files_train=1,170,301", 1170301),
        ("dataset.num_files_train=1e6", 10**6),
        ("reader.odirect=True", True),
        ("reader.transfer_size=1MiB", 2**20),
        ("reader.transfer_size=1M", 2**20),
        ("reader.transfer_size=1MB", 10**6),
        ("train.computation_time=.5", 0.5),
        ("reader.file_shuffle=OFF", "off"),
    ],
)
def test_values_as_people_write_them(word, value):
    assert list(params.parse(Workload, params.split([word])).values()) == [value]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("reader.read_thread=2", "nearest known one is reader.read_threads"),
        ("reader.read_threads", "KEY=VALUE"),
        ("reader.batch_size=0", "least it can be is 1"),
        ("reader.batch_size=1.5", "whole number"),
        ("train.computation_time=nan", "expected a number"),
        ("train.computation_time=0,323", "decimal point, as in 0.323"),
        ("train.computation_time=1,350", "could mean 1.35 or 1350"),
        ("dataset.num_files_train=1.000", "could mean 1 or 1000"),
        ("metric.au=90", "most it can be is 1"),
        ("dataset.format=hdf5", "jpeg, npz, ofrecord, parquet, tfrecord"),
    ],
)
def test_bad_values_are_named(word, message):
    with pytest.raises(Refusal, match=message):
        params.parse(Workload, params.split([word]))


@pytest.mark.parametrize(("threads", "prefetch", "ahead"), [(8, 2, 8), (1, 2, 2), (4, 5, 8), (4, 0, 8), (0, 2, 0)])
def test_read_ahead_is_dlios(threads, prefetch, ahead):
    assert Reader(read_threads=threads, prefetch_size=prefetch).batches_ahead == ahead


@pytest.mark.parametrize(("count", "text"), [(0, "0 B"), (1023, "1.00 KiB"), (5 * 2**30, "5.00 GiB"), (None, "-")])
def test_sizes_print_in_three_digits(count, text):
    assert units.size(count) == text


@pytest.mark.parametrize(("text", "gib"), [("1TB", 1024), ("512GB", 512), ("1,024", 1024), ("251.125", 251.125)])
def test_a_hosts_memory_is_binary_in_any_unit(text, gib):
    assert units.parse_memory(text) == gib * units.GIB
