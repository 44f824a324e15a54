import pytest
from support.datasets import workload

from feedbench.workloads import catalog
from feedbench.workloads.sizing import minimum_dataset
from feedbench.workloads.units import GIB

# Counts from MLCommons' published results and bug reports.
CASES = [
    ("unet3d", "b200", "3.0", 8, 8 * 184 * GIB, 53907, "memory"),
    ("retinanet", "b200", "3.0", 40, 384 * GIB, 6383464, "memory"),
    ("retinanet", "b200", "3.0", 768, 32 * 64 * GIB, 34045140, "memory"),
    ("unet3d", "b200", "3.0", 75, 15 * 1007 * GIB, 553166, "memory"),
    ("retinanet", "b200", "3.0", 190, 8112201023488, 125592587, "memory"),
    ("unet3d", "b200", "3.0", 1, 15 * GIB, 3500, "steps"),
    ("flux", "b200", "3.0", 10, 1892 * GIB, 16292, "memory"),
    ("unet3d", "b200", "3.0", 204, 51 * 189 * GIB, 714000, "steps"),
    ("unet3d", "h100", "2.0", 1, 100 * GIB, 3662, "memory"),
    ("resnet50", "a100", "2.0", 240, 540469067776, 38369, "steps"),
    ("cosmoflow", "h100", "2.0", 16, 64 * GIB, 121477, "memory"),
    ("unet3d", "h100", "2.0", 45, 3026559442944, 157500, "steps"),
]


@pytest.mark.parametrize(("model", "accelerator", "edition", "ranks", "memory", "files", "bound"), CASES)
def test_published_minimums(model, accelerator, edition, ranks, memory, files, bound):
    sizing = minimum_dataset(catalog.workload(model, accelerator), catalog.edition(edition), ranks, memory)
    assert (sizing.files, sizing.bound_by) == (files, bound)


@pytest.mark.parametrize(("rows", "files"), [(4_718_592, (370, 369)), (1_536_000, (1135, 1134))])
def test_edition_3_rounds_up_and_edition_2_down(rows, files):
    dlrm = workload("dlrm", dataset__num_samples_per_file=rows)
    assert tuple(minimum_dataset(dlrm, catalog.edition(name), 1, 247 * GIB).files for name in ("3.0", "2.0")) == files


def test_an_exact_multiple_is_not_rounded_up():
    sizing = minimum_dataset(catalog.workload("retinanet", "b200"), catalog.edition("3.0"), 1, 322957 * 10**6)
    assert (sizing.files, sizing.disk_bytes) == (5 * 10**6, 5 * 10**6 * 322957)
