import pytest

from feedbench.engine.sequences.qualify import peak


@pytest.mark.parametrize(
    ("rates", "levelled"),
    [([1.85, 2.02], False), ([1.85, 2.02, 2.7], False), ([1, 3, 3.1], False), ([1, 3, 3.1, 2.9], True)],
)
def test_one_level_step_is_not_yet_the_peak(rates, levelled):
    assert peak.has_levelled(rates) == levelled
