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


def test_ipv6_addresses_in_lists_and_hostfiles(tmp_path):
    placed = hosts.spread(hosts.names(["fd00::1,[FD00:0::2]:3", "[fd00::3]", "n[1-1]"]), 6)
    assert [(host.name, host.ranks) for host in placed] == [("fd00::1", 1), ("fd00::2", 3), ("fd00::3", 1), ("n1", 1)]
    (tmp_path / "hosts").write_text("fd00::1 slots=4\n[fd00::2]:2\nfd00::3\nfd00::3\nfd00::4 n4 n4.lab\nfd00::5 2\n")
    assert hosts.load(tmp_path / "hosts") == ["[fd00::1]:4", "[fd00::2]:2", "[fd00::3]:2", "n4", "[fd00::5]:2"]


@pytest.mark.parametrize(("text", "words"), [("fe80::1%eth0", "link-local"), ("fd00::1::2", "Cannot read the IPv6")])
def test_an_ipv6_address_that_cannot_be_used_is_named(text, words):
    with pytest.raises(Refusal, match=words):
        hosts.split(text)
