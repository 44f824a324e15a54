import pytest
from support.datasets import workload
from support.recordings import training_group

from feedbench.engine.jobs.training.arithmetic import whole_run
from feedbench.engine.jobs.training.messages import Epoch
from feedbench.engine.telemetry.rank_messages import Finished


def figures(edition, steps=11):
    settings = workload("unet3d", train__computation_time=0.1)
    plan = training_group(settings, 2, "unet3d", edition)
    # Each rank oversleeps by a tenth. The windows are 2 s and 1.25 s, then 1.1 s on both.
    epochs = [
        [Epoch(n, steps, 3, 1.21, 1, 0.5, window, 1.1, 600) for n, window in enumerate(windows, 1)]
        for windows in ((2, 1.1), (1.25, 1.1))
    ]
    return whole_run(plan, epochs, [Finished(wall_s=6, read_bytes=1200)] * 2)


def test_the_official_arithmetic():
    found = figures("3.0")
    assert found.au_percent == pytest.approx(((55 + 88) / 2 + 100) / 2)
    assert found.nominal_au_percent == pytest.approx(((50 + 80) / 2 + 100 / 1.1) / 2)
    assert found.samples_per_s == pytest.approx((70 / 2 + 70 / 1.25 + 140 / 1.1) / 2)
    assert (found.steps, found.read_bytes, found.read_bytes_per_s) == (22, 2400, 400)
    assert found.ranks[0].overhead_s == pytest.approx(0.58)


def test_edition_2_counts_one_step_fewer():
    assert figures("2.0").samples_per_s == pytest.approx(figures("3.0").samples_per_s * 9 / 10)


def test_one_step_measures_no_au():
    assert figures("3.0", steps=1).au_percent is None
