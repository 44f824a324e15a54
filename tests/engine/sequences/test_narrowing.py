import math

from hypothesis import given
from hypothesis import strategies as st

from feedbench.engine.sequences.narrowing import Search, Trial


def trials_of(search, capacity, rate_tells=True):
    trials = []
    while count := search.next_count(trials):
        trials.append(Trial(count, count <= capacity, capacity * rate_tells))
    return trials


def test_with_no_guess_it_doubles_and_then_halves_the_gap():
    assert [trial.ranks for trial in trials_of(Search(100), 11, rate_tells=False)] == [1, 2, 4, 8, 16, 12, 10, 11]


def test_the_rate_of_a_miss_leads_to_the_answer():
    assert [trial.ranks for trial in trials_of(Search(100, expected=40, precision=0.05), 20)][:2] == [40, 20]


@given(st.integers(1, 4096), st.integers(0, 5000), st.none() | st.floats(0, 9000), st.booleans())
def test_it_finds_the_capacity_in_few_trials_and_tries_nothing_twice(most, capacity, expected, rate_tells):
    trials = trials_of(search := Search(most, expected), capacity, rate_tells)
    assert search.bounds(trials)[0] == min(most, capacity)
    assert len({trial.ranks for trial in trials}) == len(trials) <= 2 * math.log2(most) + 5
