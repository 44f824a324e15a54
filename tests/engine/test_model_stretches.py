from hypothesis import given
from hypothesis import strategies as st

from feedbench.engine.jobs.modelload.loaders import _divided


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 50)), max_size=5), st.integers(1, 8), st.integers(1, 8))
def test_stretches_hold_every_byte_once_and_are_of_like_length(files, count, unit):
    ranges = [(number, b"", start, start + size) for number, (start, size) in enumerate(files)]
    stretches = [places(stretch) for stretch in _divided(ranges, count, unit)]
    assert [place for stretch in stretches for place in stretch] == places(ranges)
    assert max(map(len, stretches)) <= len(places(ranges)) // count + unit


def places(ranges):
    return [(number, offset) for number, _, start, end in ranges for offset in range(start, end)]
