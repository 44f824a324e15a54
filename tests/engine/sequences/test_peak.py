import pytest

from feedbench.engine.diagnosis.conclusion import Conclusion
from feedbench.engine.records.qualification import AcceleratorTrial, Brief, ModelAnswer, Qualification
from feedbench.engine.sequences.qualify import peak


@pytest.mark.parametrize(
    ("rates", "levelled"),
    [([1.85, 2.02], False), ([1.85, 2.02, 2.7], False), ([1, 3, 3.1], False), ([1, 3, 3.1, 2.9], True)],
)
def test_one_level_step_is_not_yet_the_peak(rates, levelled):
    assert peak.has_levelled(rates) == levelled


@pytest.mark.parametrize(
    ("model", "later", "rate", "limit"),
    [("retinanet", 3.1e9, 3.1e9, None), ("retinanet", 2.1e9, 2e9, "network"), ("unet3d", 3.1e9, 2e9, "network")],
)
def test_a_peak_that_the_same_files_later_beat_is_taken_back(model, later, rate, limit):
    answer = ModelAnswer(model=model, accelerator="b200", trials=[AcceleratorTrial(22, 97, later, True)])
    found = Qualification(brief=Brief("/mnt", (model,), (), 300, None), max_bytes=1, direct=True, models=[answer])
    found.metrics.read_bytes_per_s = 2e9
    assert peak.corrected(found, Conclusion("network", "", [], "")).limit == limit
    assert found.metrics.read_bytes_per_s == rate
