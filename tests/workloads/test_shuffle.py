from hypothesis import given
from hypothesis import strategies as st

from feedbench.engine.io import HAS_C_ENGINE
from feedbench.workloads import shuffle


def test_the_compiled_shuffle_is_the_one_in_python(needs):
    needs(HAS_C_ENGINE, "an installation that had a C compiler")
    from feedbench.workloads import c_shuffle

    @given(st.integers(1, 10**12), st.integers(1, 9), st.tuples(*[st.integers(0, 2**64 - 1)] * 6))
    def check(count, step, keys):
        arguments = max(0, count - 50), count, step, count, max(1, ((count - 1).bit_length() + 1) // 2), keys
        assert c_shuffle.permute(*arguments) == shuffle.permute(*arguments)

    check()
