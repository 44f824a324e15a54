import os

import pytest

from feedbench.workloads import hosts
from feedbench.workloads.errors import Refusal


def test_ranges_expand_as_slurm_writes_them():
    assert hosts.names(["n[08-10,12]:2,a", "r[1-2]x[0-1]"]) == [
        "n08:2",
        "n09:2",
        "n10:2",
        "n12:2",
        "a",
        "r1x0",
        "r1x1",
        "r2x0",
        "r2x1",
    ]


@pytest.mark.parametrize(
    "text",
    [
        *("a:2\nb\n", "# c\r\n a slots=2 max_slots=4\r\n\r\nb\t# d", "a\nb\na", "a:1\nb\na slots=1", "a SLOTS = 2\nb"),
        *("a 2\nb", "a\t2\nb", "10.0.0.1 a a.example.org slots=2\n10.0.0.2\tb"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_hostfiles(tmp_path, text, encoding):
    (tmp_path / "hosts").write_bytes(text.encode(encoding))
    assert hosts.load(tmp_path / "hosts") == ["a:2", "b"]


@pytest.mark.parametrize("word", ["n[2-1]", "n[1-999999999]", "n[1", "-oProxyCommand=x", "a:0", "a;b"])
def test_what_is_no_host_is_refused(word):
    with pytest.raises(Refusal):
        hosts.spread(hosts.names([word]), 8)


@pytest.mark.parametrize(("ranks", "dealt"), [(2, [1, 1]), (7, [3, 3, 1]), (17, [8, 8, 1])])
def test_slots_are_a_capacity(cli, tmp_path, ranks, dealt):
    (tmp_path / "hosts").write_text("a slots=8\nb slots=8\nc slots=1\n")
    plan = cli.run(f"training configview -m unet3d -na {ranks} --hostfile", tmp_path / "hosts").result["plan"]
    assert [host["ranks"] for host in plan["hosts"]] == dealt


def test_this_host_counts_once_under_all_its_names(cli):
    plan = cli.run(f"training configview -m unet3d -na 3 -s localhost {os.uname().nodename} other").result["plan"]
    assert [host["ranks"] for host in plan["hosts"]] == [2, 1]
