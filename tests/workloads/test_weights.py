import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedbench.workloads.weights import safetensors
from feedbench.workloads.weights.llama import MODELS
from feedbench.workloads.weights.safetensors import Tensor
from feedbench.workloads.weights.slices import Division


@pytest.mark.parametrize(
    ("model", "size", "shards"),
    [("llama3-8b", 16_060_522_496, 4), ("llama3-70b", 141_107_412_992, 30), ("llama3-405b", 811_706_777_600, 191)],
)
def test_the_models_have_their_published_sizes_and_shards(model, size, shards):
    assert sum(map(safetensors.data_bytes, MODELS[model].tensors().values())) == size
    assert len(MODELS[model].shards()) == shards


def taken(part, data):
    return np.concatenate([data[part.start + n * part.stride :][: part.length] for n in range(part.stripes)])


@given(st.sampled_from([("q_proj", 0), ("down_proj", 1)]), st.integers(1, 4), st.integers(1, 5), st.integers(1, 5))
def test_a_slice_is_what_splitting_the_array_gives(named, ranks, rows, columns):
    array = np.arange(rows * columns * ranks**2, dtype="<u2").reshape(rows * ranks, columns * ranks)
    tensor, data = Tensor("BF16", array.shape, (0, array.nbytes)), array.ravel().view(np.uint8)
    for rank, expected in enumerate(np.split(array, ranks, named[1])):
        part = Division(ranks).slice_of(f"model.layers.0.mlp.{named[0]}.weight", tensor, rank)
        assert taken(part, data).tobytes() == expected.tobytes()


def test_ranks_share_a_kv_head_and_other_tensors_are_whole():
    tensor, division = Tensor("BF16", (8, 4), (0, 64)), Division(4, kv_heads=2)
    assert [division.slice_of("a.k_proj.weight", tensor, rank)[:2] for rank in range(4)] == [(0, 32)] * 2 + [
        (32, 32)
    ] * 2
    assert division.slice_of("h.0.attn.c_attn.weight", tensor, 3).size == 64
