"""`compare`, and its gate for CI."""

import json

import pytest
from support.recordings import record
from support.upstream import kvcache_run, training_run


def run_with(cli, name, rate=1e6, p50=0.01, p99=0.02, count=1000, status="passed"):
    run = record(cli.results, 1, 2, name=f"20260102_030405-retinanet-b200-{name}")
    result = json.loads(run.result_file.read_text()) | {"status": status}
    reads = {"count": count, "per_s": 100, "bytes": 1, "latency_s": {"p50": p50, "p90": p50, "p99": p99, "max": 9}}
    result["metrics"] |= {"read_bytes_per_s": rate, "operations": {"read": reads}}
    run.result_file.write_text(json.dumps(result))
    return run.path


@pytest.mark.parametrize(
    ("first", "later", "percent", "code"),
    [
        ({}, {"rate": 0.9e6}, 5, 3),
        ({}, {"p99": 0.029}, 5, 0),
        ({}, {"p99": 0.031}, 5, 3),
        ({}, {"p99": 0.031}, 60, 0),
        ({}, {"p50": 0.016}, 5, 3),
        # One slow request in fifty, and microseconds, are chance.
        ({}, {"p99": 0.2, "count": 50}, 5, 0),
        ({"p50": 5e-6}, {"p50": 2e-5}, 5, 0),
        ({}, {"status": "inconclusive"}, 5, 5),
        ({}, {"status": "inconclusive", "rate": 0.5e6}, 5, 3),
        # The first run read from its cache, so the later one is not known to be worse.
        ({"status": "inconclusive"}, {"rate": 0.5e6}, 5, 5),
        ({}, {"status": "stopped"}, 5, 3),
    ],
)
def test_the_gate(cli, first, later, percent, code):
    runs = run_with(cli, "aaaaaa", **first), run_with(cli, "bbbbbb", **later)
    job = cli.run("compare", *runs, "--max-regression", percent)
    assert (job.code, bool(job.result["regressions"])) == (code, code == 3)


@pytest.mark.parametrize(("later_p99", "code"), [(0.045, 0), (0.08, 3)])
def test_a_latency_has_to_outgrow_the_spread_of_repeated_runs(cli, later_p99, code):
    members = [run_with(cli, name, p99=p99) for name, p99 in (("aaaaaa", 0.01), ("bbbbbb", 0.04))]
    for path in members:
        plan = json.loads((path / "plan.json").read_text())
        (path / "plan.json").write_text(json.dumps(plan | {"sequence": "0123456789ab"}))
    loops = {"version": 1, "kind": "loops", "planned": 2, "host": "gone", "pid": 1, "started_s": 0, "status": "passed"}
    loops["members"] = [{"run_id": path.name, "caption": ""} for path in members]
    loops["spreads"] = {"read_bytes_per_s": {"mean": 1e6, "stdev": 0, "least": 1e6, "most": 1e6, "runs": 2}}
    (folder := cli.results / "feedbench/sequences").mkdir()
    (folder / "0123456789ab.json").write_text(json.dumps(loops))
    job = cli.run("compare 0123456789ab", run_with(cli, "cccccc", p99=later_p99), "--max-regression", 5)
    assert (job.code, job.result["metrics"]["read_operation_p99_s"]) == (code, [0.025, later_p99])


def test_kv_cache_results_are_compared_by_tokens_and_tail_latency(cli, tmp_path):
    old, new = kvcache_run(tmp_path / "a", 800, 1000), kvcache_run(tmp_path / "b", 400, 3000)
    job = cli.run("compare", old, new, "--max-regression", 5)
    figures = {"option_1_upstream_tokens_per_s": [800, 400], "option_1_request_p95_s": [1, 3]}
    assert (job.code, job.result["metrics"], len(job.result["regressions"])) == (3, figures, 2)


def test_a_kv_cache_result_that_moved_nothing_is_inconclusive(cli, tmp_path):
    assert cli.run("report", kvcache_run(tmp_path / "a", 800, 1, gib_per_s=0)).result["run_status"] == "inconclusive"


def test_systems_that_are_not_known_are_not_called_the_same(cli, tmp_path):
    small, large = (training_run(tmp_path / str(cores), host_cpu_count=[cores] * 2) for cores in (36, 72))
    assert cli.run("compare", small, large).result["system"] == {"cores": [36, 72]}
    page = tmp_path / "page.html"
    shown = cli.text("compare", small, training_run(tmp_path / "untold"), "--html", page).stdout
    assert all("System: not recorded in full" in text for text in (shown, page.read_text()))


def test_a_folder_of_six_official_runs_is_compared_by_the_mean_of_the_five_that_count(cli, tmp_path):
    for folder, scores in (("old", (85, 90, 91, 92, 93, 94)), ("new", (99, 86, 86, 86, 86, 86))):
        for nth, au in enumerate(scores):
            training_run(tmp_path / folder / str(nth), minute=3 * nth, au=au)
    job = cli.run("compare", tmp_path / "old", tmp_path / "new", "--max-regression", 5)
    assert (job.code, job.result["metrics"]["au_percent"]) == (3, [92, 86])
