import pytest
from support.datasets import workload

from feedbench.engine.options import values
from feedbench.workloads.layout import Layout, dataset_root


@pytest.mark.parametrize(
    ("count", "subfolders", "index", "name"),
    [
        (7200, 0, 7, "img_0007_of_7200.npz"),
        (1000, 1, 999, "img_0999_of_1000.npz"),
        (100, 10, 23, "03/img_023_of_100.npz"),
    ],
)
def test_names_are_dlios(count, subfolders, index, name):
    dataset = workload("unet3d", dataset__num_files_generated=count, dataset__num_subfolders_train=subfolders).dataset
    assert Layout("/d%s", dataset).path(index) == f"/d%s/train/{name}"


@pytest.mark.parametrize("given", ["/mnt", "/mnt/", "/mnt/flux", "/mnt/flux/"])
def test_the_model_is_appended_once(given):
    assert dataset_root(values.location(given), "flux") == "/mnt/flux"
