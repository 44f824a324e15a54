from itertools import islice

from hypothesis import given
from hypothesis import strategies as st
from support.datasets import workload
from support.recordings import training_group

from feedbench.engine.jobs.dataset import schedule
from feedbench.workloads.shuffle import shuffled


def plan_of(model, ranks, **overrides):
    return training_group(workload(model, **overrides), ranks, model)


@given(st.integers(1, 5000), st.integers(0, 2**32))
def test_the_shuffle_is_a_permutation(count, seed):
    assert sorted(shuffled(range(count), count, seed)) == list(range(count))


def test_the_shuffle_spreads_a_billion_files_evenly():
    first = list(islice(shuffled(range(10**9), 10**9, 1), 10_000))
    tenths = [sum(index // 10**8 == tenth for index in first) for tenth in range(10)]
    assert 900 < min(tenths) <= max(tenths) < 1100


def test_each_epoch_has_its_own_order_unless_told_otherwise():
    def orders(**overrides):
        plan = plan_of("retinanet", 2, dataset__num_files_train=100, **overrides)
        return [list(schedule.own_files(plan, 0, epoch)) for epoch in (1, 2)]

    assert orders() == orders()
    assert orders()[0] != orders()[1]
    assert len(set(map(tuple, orders(train__seed_change_epoch=False)))) == 1
    assert orders(reader__file_shuffle="off", reader__sample_shuffle="off")[0] == list(range(0, 100, 2))


@given(*(st.integers(1, most) for most in (30, 7, 40, 20, 15, 5)))
def test_ranks_get_enough_samples_and_share_none(files, ranks, per_file, batch, per_range, lanes):
    plan = plan_of(
        "dlrm", ranks, dataset__num_files_train=files, dataset__num_samples_per_file=per_file, reader__batch_size=batch
    )
    assert plan.steps_per_epoch == files * per_file // batch // ranks
    everyone = []
    for rank in range(ranks):
        ranges = schedule.interleaved(schedule.parts(plan, rank, 1), lanes, per_range)
        samples = [(part.file, sample) for part, _ in ranges for sample in range(part.start, part.stop)]
        assert len(samples) >= plan.steps_per_epoch * batch
        everyone += samples
    assert len(set(everyone)) == len(everyone)
    assert all(file < files and sample < per_file for file, sample in everyone)
