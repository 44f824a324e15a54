"""The KV cache's load, against a published run: SAMSUNG's MEMORY_AE in the MLPerf Storage 3.0 results, trial 0."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from feedbench.workloads.errors import Refusal
from feedbench.workloads.kvcache import keys, settings, trace, users
from feedbench.workloads.kvcache.blocks import BlockStore
from feedbench.workloads.kvcache.simulation import Simulation
from feedbench.workloads.units import GIB, MIB

CLOSED = settings.closed()


@pytest.mark.parametrize(
    ("count", "published"),
    [
        (200, (25, 78, 97, 598, 24836, 9330)),
        (100, (14, 35, 51, 598, 22617, 8383)),
        (70, (11, 23, 36, 598, 22617, 8276)),
    ],
)
def test_the_users_are_upstreams(count, published):
    assert tuple(map(round, astuple(users.population(count, 42))[1:])) == published


@pytest.mark.parametrize(
    ("option", "read_gib", "written_gib", "entry_mib", "reads_a_write", "offered"),
    [(1, 4084, 883, 603, 5.63, 483), (3, 4228, 772, 1199, 6.04, 175)],
)
def test_a_simulated_trial_is_the_published_one(option, read_gib, written_gib, entry_mib, reads_a_write, offered):
    # The published trial ran for 337 s.
    trial = Simulation(CLOSED, CLOSED.settings[option - 1], (read_gib + written_gib) * GIB / 337)
    tiers = trial.server.tiers
    assert tiers.written_bytes / tiers.writes / MIB == pytest.approx(entry_mib, rel=0.05)
    assert tiers.reads / tiers.writes == pytest.approx(reads_a_write, rel=0.05)
    assert trial.server.traffic.offered / 300 == pytest.approx(offered, rel=0.02)
    ratio = trial.moved_bytes["read"] / trial.moved_bytes["write"]
    assert ratio == pytest.approx(read_gib / written_gib, rel=0.05 if option == 1 else 0.12)


def test_storage_stays_within_its_capacity_while_ram_demotes_and_rag_reads():
    workload = replace(CLOSED, duration_s=60, capacity_bytes=40 * GIB, rag_documents=3)
    server = Simulation(workload, replace(CLOSED.settings[1], users=20), 8 * GIB).server
    assert (server.tiers.evictions > 0, server.tiers.peak_storage_bytes <= 40 * GIB) == (True, True)
    assert len(server.traffic.documents) == 3


def test_entries_have_upstreams_names():
    assert keys.name(keys.of_turn(9999, 1_790_000_000_123, 50)) == "conv_user_9999_1790000000123_turn_50.npy"
    assert keys.name(keys.of_request(3, 17)) == "user_0003_req_000017.npy"
    assert [keys.name(keys.of_document(2, chunk)) for chunk in (-1, 0)] == [
        "rag_doc_0002.npy",
        "rag_doc_0002_chunk_0.npy",
    ]


def test_a_request_reads_its_longest_stored_prefix_and_the_least_recently_used_block_goes():
    store = BlockStore(3)
    assert [len(store.serve(blocks)[0]) for blocks in ([1, 2], [1, 3], [4], [1, 2], [9, 2])] == [0, 1, 0, 1, 0]
    assert (store.hits, store.stored, store.evicted) == (2, 7, 3)


@given(st.lists(st.lists(st.integers(0, 9), max_size=6, unique=True)), st.integers(1, 8))
def test_the_store_reads_only_files_that_are_there_and_never_holds_too_many(requests, capacity):
    store, files = BlockStore(capacity), set()
    for blocks in requests:
        hits, writes = store.serve(blocks)
        assert set(hits) <= files
        for write in writes:
            files = files - {write.replaces} | {write.file}
            assert len(files) <= capacity


def test_a_generated_trace_is_seeded_and_has_hits_however_it_was_saved(tmp_path):
    text = b"".join(trace.generate(300, 5, seed=1))
    assert text == b"".join(trace.generate(300, 5, seed=1)) != b"".join(trace.generate(300, 5, seed=2))
    (path := tmp_path / "t").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"))
    store = BlockStore(math.inf)
    assert len([store.serve(request.full_blocks) for request in trace.read(path)]) == 300
    assert 0.3 < store.hits / (store.hits + store.stored) < 0.8


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"timestamp": 9, "input_length": 512, "hash', "truncated"),
        (b'{"timestamp": 9, "input_length": 512}', "hash_ids"),
        (b'{"timestamp": 9, "input_length": 2048, "hash_ids": [1]}', "1 hash_ids for 2,048 tokens"),
        (b'{"timestamp": 1, "input_length": 1, "hash_ids": [1]}', "before"),
        (b'{"timestamp": 9, "input_length": -1, "hash_ids": []}', "input_length"),
        (b'{"timestamp": "inf", "input_length": 1, "hash_ids": [1]}', "timestamp"),
        (b'{"timestamp": "nan", "input_length": 1, "hash_ids": [1]}', "timestamp"),
        (b'{"timestamp": 9, "input_length": 1.5, "hash_ids": [1]}', "input_length"),
        (b"\x1f\x8b\x08\0", "compressed"),
    ],
)
def test_a_damaged_trace_is_refused_with_its_line(tmp_path, line, words):
    (path := tmp_path / "t").write_bytes(b'{"timestamp": 5, "input_length": 600, "hash_ids": [1, 2]}\n\n' + line)
    with pytest.raises(Refusal, match=f"line 3.*{words}"):
        list(trace.read(path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_trace_that_another_tool_exported_reads_the_same(tmp_path, encoding):
    (path := tmp_path / "t").write_text('{"timestamp": "5", "input_length": 600.0, "hash_ids": [1, 2]}\n', encoding)
    assert list(trace.read(path)) == [trace.TracedRequest(timestamp=5, input_length=600, hash_ids=[1, 2])]
