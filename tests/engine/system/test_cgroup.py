from feedbench.engine.system import cgroup
from feedbench.engine.system.cgroup import Memory
from feedbench.engine.system.mounts import Mount


def test_version_2_limits_come_from_any_ancestor_and_count_cache_as_free(tmp_path):
    (leaf := tmp_path / "job/step").mkdir(parents=True)
    (leaf / "memory.max").write_text("max\n")
    files = {
        "max": "1000",
        "current": "900",
        "stat": "anon 600\nactive_file 100\ninactive_file 200",
        "events": "oom_kill 2",
    }
    for name, text in files.items():
        (leaf.parent / f"memory.{name}").write_text(text + "\n")
    group = cgroup.locate("0::/pod/job/step\n", [Mount(str(tmp_path), "cgroup2", "/pod", [])])
    assert list(group.limits()) == [Memory(1000, 400, str(leaf.parent))]
    assert group.oom_kills() == (str(leaf.parent / "memory.events"), 2)
