"""Reports in a browser, Prometheus, bundles and the official script."""

import json
import shutil
import subprocess
import tarfile
import urllib.parse
import urllib.request
from pathlib import Path

from support import browser
from support.ports import free_ports
from support.waiting import wait_for

DASHBOARD = Path(__file__).parents[2] / "docs/grafana.json"
# With no proxy, whatever the environment says.
OPEN = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def test_pages_of_a_run_a_loop_and_a_comparison_and_a_regression(cli, data_in_memory, mount, tmp_path, needs):
    needs(shutil.which("chromium"), "chromium")
    line = "training run -m retinanet --flat-out --duration 2 -p reader.batch_size=1"
    old = cli.run(f"{line} --label '<img src=x>' -dd", mount(data_in_memory, latency=0.02).path)
    new = cli.run(f"{line} --label new --loops 2 -dd", mount(data_in_memory, latency=0.1).path)
    page, table, later = tmp_path / "page.html", tmp_path / "t.csv", new.result["sequence_id"]

    cli.run("report", old.run_dir, "--html", page)
    text, plots = browser.look(page)
    assert ("<img src=x>" in text, text.index("limit is metadata") < text.index("System")) == (True, True)
    assert plots["Requests in flight"] == ["Seconds since the start", "count"]
    assert plots["Latency of each open"] == ["Up to this long", "count"]
    cli.run("report", later, "--html", page)
    assert "Read rate" in browser.look(page)[1]

    compared = cli.run("compare", old.run_dir, new.run_dir, "--max-regression", 30, "--html", page, "--csv", table)
    assert (compared.code, "read rate" in compared.result["regressions"][0] + compared.result["regressions"][1]) == (
        3,
        True,
    )
    assert ("Throughput" in browser.look(page)[1], "\nplan,folder," in table.read_text()) == (True, True)
    # Only the opens were slowed. How long the reads took is up to this host's load.
    other_way = cli.run("compare", later, old.run_dir, "--max-regression", "30%").result["regressions"]
    assert [text for text in other_way if "read operation" not in text and "read latency" not in text] == []


def test_a_real_prometheus_scrapes_a_run_and_answers_every_query_of_the_dashboard(cli, data, mount, tmp_path, needs):
    needs(shutil.which("prometheus"), "prometheus")
    ours, theirs = free_ports(2)
    storage = mount(data)
    line = f"training run -m retinanet -na 2 --duration 600 --detach --prometheus {ours} -dd"
    assert cli.run(line, storage.path).code == 0
    assert ("already in use" in cli.run(line, storage.path).result["message"], len(cli.run("runs").result["runs"])) == (
        True,
        1,
    )
    targets = {"job_name": "feedbench", "scrape_interval": "1s", "static_configs": [{"targets": [f"127.0.0.1:{ours}"]}]}
    (config := tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [targets]}))
    flags = [
        f"--config.file={config}",
        f"--storage.tsdb.path={tmp_path}/db",
        f"--web.listen-address=127.0.0.1:{theirs}",
    ]
    server = subprocess.Popen(["prometheus", *flags], stderr=subprocess.DEVNULL)

    def ask(query):
        try:
            with OPEN(f"http://127.0.0.1:{theirs}/api/v1/query?{urllib.parse.urlencode({'query': query})}") as answer:
                return json.load(answer)["data"]["result"]
        except OSError as error:
            assert getattr(error, "code", 503) == 503, query  # noqa: PT017
            return []

    try:
        assert 0 < float(wait_for(lambda: ask("feedbench_au_ratio"), "a scrape", pause_s=0.3)[0]["value"][1]) <= 1
        storage.mark("hold")
        wait_for(
            lambda: ask('feedbench_finding{kind="storage-hang", severity="critical"} == 1'), "the hang", pause_s=0.3
        )
        for panel in json.loads(DASHBOARD.read_text())["panels"]:
            for target in panel["targets"]:
                # No link of known speed carries this run.
                assert ask(target["expr"].replace("$__rate_interval", "1m")) or "link" in target["expr"], target
    finally:
        server.kill()
        server.wait()
    storage.clear()
    cli.run("stop")
    assert cli.run(f"training run -m retinanet --duration 1 --detach --prometheus {ours} -dd", data).code == 0
    wait_for(lambda: not cli.processes(), "the exporters to end")


def test_a_bundle_opens_elsewhere_and_holds_no_secret(cli, tmp_path):
    # Nothing names it as a secret while the job runs, so it is stored.
    job = cli.run("watch -- sh -c 'echo opaque-4711-value; sleep 1.5'")
    (job.run_dir / "notes.txt").write_text("not ours")
    cli.env["SITE_PASSWORD"] = "opaque-4711-value"
    archive = tmp_path / "case.tar.gz"
    assert cli.run("bundle --output", archive).code == 0
    with tarfile.open(archive) as packed:
        assert not [
            entry.name for entry in packed if b"opaque" in packed.extractfile(entry).read() or "notes" in entry.name
        ]
        packed.extractall(tmp_path / "case", filter="data")
    unpacked = tmp_path / "case/feedbench" / job.run_dir.name
    assert cli.run("report", unpacked).metrics == job.metrics
    assert len(cli.run("replay", unpacked).all("progress")) == len(cli.run("replay", job.run_dir).all("progress"))
    before = archive.read_bytes()
    assert (cli.run("bundle --output", archive).code, archive.read_bytes()) == (2, before)


def test_the_official_script_makes_the_whole_sequence(cli, tmp_path):
    folder, script = tmp_path / "my $data", tmp_path / "official.sh"
    line = "training configview --closed -m retinanet -na 8 -cm 64 -p reader.read_threads=16 -rd /r"
    line += " --skip-check separation"
    assert cli.run(line, "-dd", folder, "--script", script).code == 0
    (recorder := tmp_path / "mlpstorage").write_text(
        f'#!/bin/sh\nprintf "%s|" "$@" >> {tmp_path}/calls; echo >> {tmp_path}/calls'
    )
    recorder.chmod(0o755)
    subprocess.run([script], env={"PATH": str(tmp_path), "ORGANIZATION": "lab"}, check=True)
    calls = [line.split("|")[:-1] for line in (tmp_path / "calls").read_text().splitlines()]
    assert [call[3] if call[0] == "closed" else call[0] for call in calls] == [
        "init",
        "datasize",
        "datagen",
        *["run"] * 6,
        "reports",
    ]
    files = next(word for word in calls[2] if word.startswith("dataset.num_files_train="))
    assert {str(folder / "retinanet"), files, "reader.read_threads=16"} <= set(calls[3])
    assert "reader.read_threads=16" not in calls[2]
