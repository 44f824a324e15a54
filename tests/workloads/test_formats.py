import io
import lzma
import statistics
import struct
import zipfile

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.protobuf import empty_pb2, unknown_fields
from hypothesis import given
from hypothesis import strategies as st
from support.datasets import generated, reader, workload

from feedbench.workloads import params
from feedbench.workloads.errors import Damaged
from feedbench.workloads.formats import format_of, parquet_footer

# Each crosses the 4 MiB buffer at least once.
DATASETS = {
    "jpeg": workload("retinanet", dataset__record_length_bytes=5e6).dataset,
    "npz": workload("unet3d", dataset__record_length_bytes=5e6, dataset__record_length_bytes_stdev=1e5).dataset,
    "tfrecord": workload("resnet50", dataset__num_samples_per_file=40).dataset,
    "dlrm": workload("dlrm", dataset__num_samples_per_file=13001).dataset,
    "flux": workload("flux", dataset__num_samples_per_file=3).dataset,
}


@pytest.mark.parametrize("name", DATASETS)
def test_content_neither_compresses_nor_repeats(name):
    files = [generated(DATASETS[name], index)[1] for index in (0, 1)]
    blocks = [data[at : at + 4096] for data in files for at in range(0, len(data) - 4095, 4096)]
    assert len(set(blocks)) == len(blocks)
    both = b"".join(data[-1_500_000:] for data in files)
    # What dlrm loses is Parquet's own framing, and more of it in so small a last row group.
    assert len(lzma.compress(both, preset=1)) > len(both) * (0.9 if name == "dlrm" else 0.99)


@pytest.mark.parametrize("name", DATASETS)
def test_content_depends_on_the_seed_and_the_index_alone(name):
    dataset = DATASETS[name]
    larger = params.apply(dataset, {"num_files_generated": 77, "num_subfolders_train": 5})
    assert generated(dataset, 3)[1] == generated(larger, 3)[1]
    assert generated(dataset, 3)[1][-9000:-8000] != generated(params.apply(dataset, {"seed": 11}), 3)[1][-9000:-8000]


@pytest.mark.parametrize("side", [1, 10, 11, 12, 127, 128, 129, 1448, 1449])
def test_a_tfrecord_has_its_announced_size_where_a_length_gains_a_byte(side):
    file_format, data = generated(
        workload("cosmoflow", dataset__record_length_bytes=side**2, dataset__record_length_bytes_stdev=0).dataset
    )
    assert (file_format.shape(0), file_format.size(0)) == ((side, side), len(data))


def test_real_sizes():
    assert format_of(workload("retinanet").dataset).size(5) == 322_624
    assert format_of(workload("resnet50").dataset).shape(5) == (338, 338)
    sizes = list(map(format_of(workload("unet3d").dataset).size, range(20_000)))
    assert statistics.fmean(sizes) == pytest.approx(146.6e6, rel=0.01)
    assert statistics.stdev(sizes) == pytest.approx(49e6, rel=0.03)


def test_numpy_opens_npz():
    file_format, data = generated(DATASETS["npz"], 4)
    assert zipfile.ZipFile(io.BytesIO(data)).testzip() is None
    arrays = np.load(io.BytesIO(data))
    assert (arrays["x"].shape, arrays["x"].dtype) == ((*file_format.shape(4), 1), np.uint8)
    assert arrays["y"].tolist() == [0]


def test_pyarrow_decodes_dlrm():
    file = pq.ParquetFile(pa.BufferReader(generated(DATASETS["dlrm"])[1]))
    assert [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)] == [6144, 6144, 713]
    table = file.read()
    table.validate(full=True)
    assert [(f.name, f.type) for f in table.schema] == [
        (column.name, pa.type_for_alias(column.dtype)) for column in DATASETS["dlrm"].columns
    ]
    assert len(set(table["feature_007"].to_pylist())) == 256
    # DLIO compares this with 0, and fails on None.
    assert all(file.metadata.row_group(0).column(n).dictionary_page_offset > 0 for n in range(200))


def test_pyarrow_decodes_flux():
    table = pq.read_table(pa.BufferReader(generated(DATASETS["flux"])[1]))
    table.validate(full=True)
    assert table.num_rows == 3
    assert [(f.type.list_size, f.type.value_type) for f in table.schema] == [
        (size, pa.float32()) for size in (524328, 409, 8232, 8232, 7)
    ]


def test_any_model_can_be_parquet():
    dataset = workload("resnet50", dataset__format="parquet", dataset__record_length_bytes=101).dataset
    column = pq.read_table(pa.BufferReader(generated(dataset)[1]))["data"]
    assert (len(column), len(column[1250].as_py())) == (1251, 101)


def fields(message):
    return [
        (field.field_number, field.data)
        for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    ]


def unmasked(stored):
    value = (int.from_bytes(stored, "little") - 0xA282EAD8) % 2**32
    return (value >> 17 | value << 15) % 2**32


def test_tfrecords_have_real_checksums_examples_and_an_index():
    file_format, data = generated(DATASETS["tfrecord"])
    end = 0
    for line in file_format.index_text(0).splitlines():
        start, length = map(int, line.split())
        assert start == end
        end = start + length
        payload = data[start + 12 : end - 4]
        assert struct.unpack_from("<Q", data, start) == (len(payload),)
        assert unmasked(data[start + 8 : start + 12]) == google_crc32c.value(data[start : start + 8])
        assert unmasked(data[end - 4 : end]) == google_crc32c.value(payload)
        ((_, features),) = fields(payload)
        by_name = {name: fields(feature) for (_, name), (_, feature) in (fields(e) for _, e in fields(features))}
        ((kind, image),) = by_name[b"image"]
        assert (kind, len(fields(image)[0][1])) == (1, 114_244)
        assert by_name[b"size"] == [(3, b"\x0a\x03\xc4\xfc\x06")]
    assert end == len(data)


@pytest.mark.parametrize("name", ["npz", "tfrecord", "dlrm"])
def test_framing_shows_any_cut(name):
    file_format, data = generated(DATASETS[name])

    def look(content):
        file_format.extents(len(content), reader(content))
        file_format.check(len(content), reader(content))

    look(data)
    for cut in (data[:3], data[: len(data) // 2], data[:-1], data[:1000] + data[200_000:]):
        with pytest.raises(Damaged):
            look(cut)


def footer_of(data):
    return data[-8 - int.from_bytes(data[-8:-4], "little") : -8]


def test_our_footers_need_no_full_parse():
    footer = footer_of(generated(DATASETS["dlrm"])[1])
    assert parquet_footer.scan(footer) == parquet_footer.parse(footer)


@given(st.lists(st.tuples(st.integers(1, 300), st.integers(0, 900)), min_size=1, max_size=20), st.booleans())
def test_foreign_row_groups_are_found_exactly(groups, page_index):
    """Long statistics make the groups' entries uneven, and these hold bytes that look like a group's end."""
    sink = io.BytesIO()
    with pq.ParquetWriter(sink, pa.schema({"a": pa.binary()}), write_page_index=page_index) as writer:
        for rows, length in groups:
            lookalike = b"\0\x16\2\x16\2\x26\x08\x16\2\0" if length % 7 == 3 else b""
            writer.write_table(pa.table({"a": [lookalike + b"x" * length] * rows}))
    data = sink.getvalue()
    extents = parquet_footer.read_extents(len(data), reader(data))
    assert np.diff(extents.samples).tolist() == [rows for rows, _ in groups]
    metadata = pq.read_metadata(pa.BufferReader(data))
    starts = [metadata.row_group(n).column(0).dictionary_page_offset for n in range(1, len(groups))]
    assert extents.offsets[1:-1] == starts


def test_a_row_groups_own_offset_is_not_trusted():
    """Older Arrow writers point it at the end of the group's first column."""
    sink = io.BytesIO()
    pq.write_table(pa.table({"a": range(20), "b": range(20)}), sink, row_group_size=10)
    footer = footer_of(sink.getvalue())
    # In Thrift: 10 rows, and a file_offset of 4, which becomes 63.
    data = sink.getvalue().replace(b"\x16\x14\x26\x08\x16", b"\x16\x14\x26\x7e\x16")
    assert footer_of(data) != footer
    assert parquet_footer.read_groups(len(data), reader(data)) == parquet_footer.parse(footer)
