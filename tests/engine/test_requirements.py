from pathlib import Path

import pytest

from feedbench.engine.options.requirements import Requirement, gather
from feedbench.workloads.errors import Refusal


@pytest.mark.parametrize(
    ("flag", "required"),
    [
        ("read=40GB/s", 40e9),
        ("write=1.5 GiB/s", 1.5 * 2**30),
        ("Read_Per_Host=500MB/s", 500e6),
        ("read=20000000", 20e6),
        ("iops=500k", 5e5),
        ("iops=1,200,000", 1.2e6),
        ("iops=1.5M IOPS", 1.5e6),
        ("creates=2000/s", 2000),
        ("read-p99=20ms", 0.02),
        ("read-p99=500\u00b5s", 0.0005),
        ("accelerators.wide_deep=8", 8),
        ("checkpoint.llama3-8b=2min", 120),
        ("checkpoint.llama3-8b=60", 60),
    ],
)
def test_values_as_people_write_them(flag, required):
    assert gather([flag], None)[0].required == pytest.approx(required)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("raed=1GB/s", "The nearest is read"),
        ("accelerators=8", "The nearest is accelerators."),
        ("checkpoint.unet3d=60s", "no requirement called"),
        ("read=40Gb/s", "small b means bits"),
        ("read=400Gbit/s", "small b means bits"),
        ("read=40GB", "bytes per second"),
        ("read=40", "bytes per second"),
        ("read=20ms", "bytes per second"),
        ("read=1,500GB/s", "could mean"),
        ("read=0GB/s", "above zero"),
        ("read", "needs one value"),
        ("iops=4GB/s", "count per second"),
        ("read-p99=20", "with its unit"),
        ("accelerators.unet3d=1.5", "whole number"),
        ("iops=1 iops=2", "twice"),
    ],
)
def test_a_wrong_name_or_unit_is_refused(flags, words):
    with pytest.raises(Refusal, match=words):
        gather(flags.split(), None)


@pytest.mark.parametrize(
    "text",
    [
        "read: 40GB/s\naccelerators.unet3d: 64\n",
        "# Clause 4\r\nread = 40GB/s  # together\r\naccelerators.unet3d=64",
        "requirements:\n  read: 40 GB/s\n  accelerators:\n    unet3d: 64\n",
        "requirements:\n- read: 40GB/s\n- accelerators.unet3d:64\n",
        "- read=40GB/s\n- accelerators.unet3d=64\n",
        '{"read": "40GB/s", "accelerators.unet3d": 64}',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_in_any_usual_form_and_a_flag_that_overrides_it(tmp_path, text, encoding):
    (file := tmp_path / "contract.yaml").write_bytes(text.encode(encoding))
    found = gather(["accelerators.unet3d=32"], file)
    assert [(each.name, each.required) for each in found] == [("read", 40e9), ("accelerators.unet3d", 32)]


def test_a_line_without_a_value_is_not_passed_over(tmp_path):
    (file := tmp_path / "contract.yaml").write_text("read: 40GB/s\nwrite:\n")
    with pytest.raises(Refusal, match="write needs one value"):
        gather([], file)


@pytest.mark.parametrize(
    ("name", "trials", "met"),
    [
        ("read", [10, 11, 12], True),
        ("read", [9, 11, 12], None),
        ("read", [7, 8, 9], False),
        ("read", [50, 50], None),
        ("read-p99", [7, 8, 10], True),
        ("read-p99", [9, 11, 12], None),
        ("read-p99", [11, 11, 12], False),
    ],
)
def test_the_worst_of_three_has_to_meet_it_or_the_best_miss_it(name, trials, met):
    assert Requirement(name=name, required=10, written="").outcome_of(trials) is met


def test_the_example_has_every_kind():
    assert len({each.kind for each in gather([], Path(__file__).parents[2] / "examples/contract.txt")}) == 10
