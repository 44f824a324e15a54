import shutil
import signal

from support import browser

# One b200 of retinanet needs 85% of this.
DEMAND = 24 * 322_957 / 0.04755


def test_a_store_is_qualified_through_an_interruption_and_left_as_it_was(cli, tmp_path, mount, needs):
    needs(shutil.which("chromium"), "chromium")
    (source := tmp_path / "source").mkdir()
    (source / "mine.txt").write_text("mine")
    storage = mount(source, bandwidth=40e6, writable=True)
    line = ("qualify -m retinanet unet3d --time-budget 200 --max-size 60M --label lab -dd", storage.path)
    assert (cli.run(*line, "--dry-run").code, len(list(source.iterdir()))) == (0, 1)

    first = cli.start(*line)
    for _ in range(2):
        first.until("run-result")
    assert "still using" in cli.run(*line).result["message"]
    first.process.send_signal(signal.SIGINT)
    assert (first.finish().code, "resumes it" in first.result["message"], "It will:" in first.stderr) == (
        130,
        True,
        True,
    )
    created = [call.name for call in storage.calls("create")]
    assert sum(file.stat().st_size for file in source.rglob("*.jpeg")) <= 60 << 20
    (source / "feedbench-qualify/theirs.txt").write_text("theirs")

    result = cli.run(*line, "--html", page := tmp_path / "page.html").result
    assert (result["status"], result["sequence_id"]) == ("completed", first.result["sequence_id"])
    assert not {call.name for call in storage.calls("create")[len(created) :]} & set(created)
    assert result["conclusion"]["limit"] == "storage-bandwidth"
    assert 0.85 * 40e6 < result["metrics"]["read_bytes_per_s"] < 1.05 * 40e6 < 0.85 * DEMAND
    assert result["metrics"]["max_accelerators"] == {"retinanet": 0, "unet3d": None}
    assert 0 < result["metrics"]["checkpoint_read_bytes_per_s"] < 1.1 * 40e6
    figures = result["metrics"]
    assert all(figures[name] > 0 for name in ("read_iops", "creates_per_s", "stats_per_s", "deletes_per_s"))
    assert 0.5 * 40e6 < figures["write_bytes_per_s"] < 1.05 * 40e6
    assert -20 < figures["beside_checkpoint"]["slowdown_percent"] < 100
    assert figures["model_load"]["time_to_ready_s"] > 0.9 * figures["model_load"]["model_bytes"] / 40e6
    assert result["metrics"]["kvcache_write_bytes_per_s"] > 0
    assert sorted(path.name for path in source.rglob("*")) == ["feedbench-qualify", "mine.txt", "theirs.txt"]
    assert any("did not make" in note for note in result["notes"])

    text, plots = browser.look(page)
    assert text.index("storage's bandwidth") < text.index("not a CLOSED run") < text.index("System")
    assert plots["Read rate, flat out"] == ["Requests in flight", "MiB/s"]
    assert 1 <= browser.printed_pages(page) <= 9
    assert "no qualification made" in cli.run(*line).result["message"]


def test_an_interrupted_one_on_s3_can_be_discarded(cli, s3):
    line = ("qualify --max-size 30M -dd", folder := s3.new_prefix())
    job = cli.start(*line)
    job.until("run-result")
    cli.run("stop", job.all("started")[0]["sequence_id"])
    assert (job.finish().code, len(s3.keys(folder)) > 50) == (130, True)
    assert (cli.run(*line, "--discard").code, s3.keys(folder)) == (0, [])


def test_one_of_two_at_once_is_refused_and_a_dry_run_or_a_new_label_keeps_nothing_stale(cli, tmp_path):
    line = ("qualify --max-size 20M --label old -dd", folder := tmp_path / "store")
    both = [cli.start(*line) for _ in range(2)]
    going, refused = sorted(both, key=lambda job: job.next()["event"] != "started")
    assert refused.finish().code == 2, refused.result
    going.until("run-result")
    going.process.send_signal(signal.SIGINT)
    assert going.finish().code == 130
    left = sorted(folder.rglob("*"))
    assert (cli.run(*line, "--discard", "--dry-run").code, sorted(folder.rglob("*"))) == (0, left)

    again = cli.start(*line, "--label", "new")
    again.until("run-result")
    again.process.send_signal(signal.SIGINT)
    assert {run["label"] for run in again.finish().result["runs"]} == {"new"}
    assert (cli.run("clean --remove", folder).code, list(folder.iterdir())) == (0, [])
