"""Every screen, on recordings and on a real engine."""

import json
import os
import shlex
import signal
from pathlib import Path

import pytest
from support.pilot import in_a_loop, opened
from support.recordings import record

from feedbench.engine.records.replay import Replay
from feedbench.engine.records.runs import Run

pytestmark = pytest.mark.slow

STALL = range(40, 56)


@pytest.fixture(autouse=True)
def environment(cli, tmp_path, monkeypatch):
    for name, value in cli.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def recorded(cli):
    return record(cli.results, 32, 90, hosts=4, stall=STALL)


def replaying(run, **options):
    return opened(run=run, replay=Replay(run), **options)


@pytest.mark.parametrize("size", [(80, 24), (160, 48)], ids=lambda size: f"{size[0]}x{size[1]}")
@in_a_loop
async def test_the_main_screens_look_as_they_did(recorded, size):
    async with opened(size) as ui:
        await ui.shows("1 run")
        for keys, name in (("", "home"), ("enter", "result"), ("p n", "live"), ("2", "map"), ("3", "hosts")):
            for key in keys.split():
                await ui.press(key)
            await ui.matches(f"{name}-{size[0]}")
        for key, name in (("f", "findings"), ("enter", "rank")):
            await ui.press(key)
            await ui.matches(f"{name}-{size[0]}")


@in_a_loop
async def test_replay_steps_seeks_and_finds_the_finding(recorded):
    async with replaying(recorded) as ui:
        await ui.press("n")
        await ui.shows("REPLAY paused x1  training  0:47 of 1:30", "Rank 3 has been stopped", "! 3  stopped")
        await ui.press("[")
        await ui.shows("0:46 of", without=["straggler"])
        await ui.press("g")
        await ui.type("soon")
        await ui.shows("Give seconds")
        await ui.press("ctrl+u")
        await ui.type("1:10")
        await ui.shows("1:10 of", "computing")
        await ui.press(",", "]")
        await ui.shows("1:06 of")
        await ui.press("s", "N")
        await ui.shows("0:47 of", without=["Stop this run?"])
        await ui.press("+", "+", "+", "+", "+", "space")
        await ui.shows("REPLAY end")


@in_a_loop
async def test_ranks_sort_and_filter_and_the_cursor_keeps_its_rank(recorded):
    async with replaying(recorded) as ui:
        await ui.press("n", "j", "j")
        await ui.shows(">     1  sync-wait")
        await ui.press("g")
        await ui.type("70")
        await ui.shows(">     1  computing")
        await ui.press("o", "O")
        await ui.shows("by rank, reversed", ">    31")
        await ui.press("/")
        await ui.type("node001 10-20")
        await ui.shows("6 of 32 ranks")
        await ui.press("escape", "3", "j", "j", "enter")
        await ui.shows("/node002", "8 of 32 ranks")
        await ui.press("escape", "4")
        await ui.shows("[3] a line of rank 3's, with [red]")


@in_a_loop
async def test_a_result_leads_to_a_culprit_and_exports(recorded, tmp_path):
    async with opened(run=recorded) as ui:
        await ui.press("e")
        await ui.type("out.txt")
        await ui.shows("must end in .html or .csv")
        await ui.press("ctrl+u")
        await ui.type("out.csv")
        await ui.shows("Wrote")
        assert len((tmp_path / "out.csv").read_text().splitlines()) == 1 + 32 * 90
        await ui.press("f")
        await ui.shows("straggler")
        await ui.press("enter")
        await ui.shows(
            "Rank 3 on node000", "! culprit", "wait (world.py:1)", "a line of rank 3's", without=["rank 0's"]
        )


@in_a_loop
async def test_home_filters_compares_and_survives_a_damaged_run(cli, recorded):
    record(cli.results, 8, 10, name="20260102_030406-retinanet-b200-bbbbbb")
    record(cli.results, 1, 3, name="20260102_030407-retinanet-b200-cccccc").plan_file.write_text("{")
    async with opened() as ui:
        await ui.shows("3 runs", "damaged")
        await ui.press("enter", "p", "a", "/")
        await ui.type("passed")
        await ui.shows("2 of 3 runs")
        await ui.press("space", "c")
        await ui.shows("2 runs, against the first", "ranks", "dataset.num_files_train")


@in_a_loop
async def test_theme_and_ascii_are_chosen_in_the_palette_and_remembered(recorded):
    async with opened() as ui:
        for words in ("Theme: light", "ASCII only"):
            await ui.press("ctrl+p", *words)
            await ui.shows("Theme: light" if "light" in words else "Draw in ASCII only", without=["Theme: dark"])
            await ui.press("enter")
            await ui.shows("Workload", without=[words])
        assert set(ui.app.available_themes) == {"dark", "light", "high-contrast", "colour-blind"}
    async with replaying(recorded) as ui:
        assert ui.app.theme == "light"
        for key in ("n", "2", "enter", "escape", "?"):
            await ui.press(key)
            assert (await ui.shows("e")).isascii()
        await ui.shows("Jump to the next finding", without=["Stop the run"])


@in_a_loop
async def test_any_size_draws_and_a_tiny_one_says_so(recorded):
    async with replaying(recorded) as ui:
        for key in ("n", "2", "3", "4", "1", "f", "enter"):
            await ui.press(key)
            for size in ((4, 2), (40, 10), (300, 70)):
                await ui.resize(*size)
                await ui.shows(*{4: [], 40: ["Too small"], 300: ["REPLAY"]}[size[0]])


@in_a_loop
async def test_the_planner_answers_as_one_types_and_makes_a_plan_closed(cli, tmp_path):
    async with opened((160, 48)) as ui:
        await ui.press("n")
        await ui.shows("to be generated", "free", "invalid")
        await ui.press("j", "j", "j", *"16")
        await ui.shows("retinanet on 16 x b200", "2.43 GiB/s")
        await ui.press("x")
        await ui.shows("Expected a number, not '16x'")
        await ui.press("backspace", "enter", "j", "j", "j", "j", "3", "enter")
        await ui.shows("INVALID Required: only the allowed parameters", "train.epochs=3. To fix")
        await ui.press("j", "j", *"1000", "enter", "c")
        await ui.shows(
            "16,623,604 files, to be generated", "MET Required: at least the minimum", "MET Required: only the"
        )
        await ui.press("y", "2")
        await ui.shows("Copied")
        assert ui.app.clipboard.startswith("mlpstorage closed training retinanet run file")
        await ui.press("w")
        await ui.type("my plan.yaml")
        await ui.press("home", "enter")
        await ui.shows("llama3-8b checkpoints", "Layers*")
        await ui.press("c")
        await ui.shows("105 GiB, written 10 times")
        await ui.press("o")
        await ui.type("my plan.yaml")
        await ui.shows("16,623,604 files")
        await ui.press("y", "1")
        await ui.shows("Copied")
        copied = shlex.split(ui.app.clipboard)[1:]
    for words in (copied, ["training", "run", "--plan", tmp_path / "my plan.yaml"]):
        plan = cli.run("", *words, "--dry-run", "-aip").result["plan"]
        assert (plan["ranks"], plan["mode"], plan["workload"]["dataset"]["num_files_train"]) == (16, "closed", 16623604)


@in_a_loop
async def test_a_live_run_pauses_gives_a_stack_and_goes_stale(cli, data):
    run = Run(
        Path(cli.run("training run -m retinanet -na 2 --detach -p train.epochs=1000 -dd", data).result["run_dir"])
    )
    supervisor = json.loads(run.owner_file.read_text())["pid"]
    async with opened() as ui:
        await ui.shows("1 live", "Training, epoch")
        await ui.press("enter")
        await ui.shows("computing", "demand")
        await ui.press("space")
        await ui.shows("PAUSED")
        await ui.press("space", "enter")
        await ui.shows("Latency p99", "Press t")
        await ui.press("t")
        await ui.shows("Stack at", "loop.py")
        os.kill(supervisor, signal.SIGSTOP)
        await ui.shows("STALE: no data for")
        os.kill(supervisor, signal.SIGCONT)
        await ui.shows("training  0:", without=["STALE"])
        await ui.press("s", "y")
        await ui.shows("Stopped on request")
        await ui.press("a")
        await ui.shows("plan a run", "1000", "1,200 files there")


@in_a_loop
async def test_the_planner_agrees_with_configview_and_forgets_the_last_models_files(cli, data):
    async with opened((160, 48)) as ui:
        await ui.press("n")
        await ui.shows("2,400 files, to be generated")
        await ui.press("j", "right")
        await ui.shows("unet3d on", "to be generated", without=["2,400"])
        await ui.press("left", "j", "j", "j")
        await ui.type(str(data))
        await ui.press("j", "enter", "ctrl+u", "enter")
        screen = await ui.shows("1,200 files there", "Taken from the dataset")
        await ui.press("y", "1")
        await ui.shows("Copied")
        words = shlex.split(ui.app.clipboard)[3:]
    lines = cli.run("training configview", *words).result["verdict"]["lines"]
    assert [
        line["title"] for line in lines if f"{line['outcome'].upper()} Required: {line['title']}" not in screen
    ] == []


@in_a_loop
async def test_the_planner_generates_data_for_a_plan_with_a_loader_and_a_cache(cli, tmp_path):
    cache = f"cache-dir: {tmp_path}/cache\ncache-size: 1G"
    files = "params: {dataset.num_files_train: 48}"
    (tmp_path / "p.yaml").write_text(f"job: training\nmodel: retinanet\ndata-dir: d\nloader: torch\n{cache}\n{files}")
    async with opened() as ui:
        await ui.press("n", "o")
        await ui.type("p.yaml")
        await ui.shows("48 files, to be generated")
        await ui.press("g")
        await ui.shows("Generate the dataset?")
        await ui.press("y")
        await ui.shows("retinanet datagen", "completed")
    assert len(list(tmp_path.glob("d/retinanet/train/*"))) == 48


@in_a_loop
async def test_damaged_preferences_are_named_and_keep_nobody_from_a_run(recorded, tmp_path):
    (file := tmp_path / "config/feedbench/console.json").parent.mkdir(parents=True)
    file.write_text("{")
    async with opened((160, 48)) as ui:
        await ui.shows("1 run", "defaults")
    assert file.read_text() == "{"


@in_a_loop
async def test_the_storage_view_and_a_sweep_as_one_group(cli, data):
    line = "training sweep -m retinanet --o-direct --duration 3 --vary reader.read_threads=1,2 --label new -dd"
    name = cli.run(line, data).result["sequence_id"]
    async with opened() as ui:
        await ui.shows("1 run", "+ [new] sweep: retin", name, without=["run 1 of 2"])
        await ui.press("right")
        await ui.shows("run 1 of 2", "run 2 of 2")
        await ui.press("enter")
        await ui.shows("The sweep: 2 runs", "reader.read_threads  Status")
        await ui.press("p", "g")
        await ui.type("99")
        await ui.press("5")
        await ui.shows("Requests", "In flight", "Latency p99", "all from 0:00", "so far took up to")


@in_a_loop
async def test_a_qualification_says_what_it_will_do_and_starts(tmp_path):
    async with opened() as ui:
        await ui.press("Q")
        await ui.type("store")
        await ui.shows("Start the qualification?", "4. make a data sheet")
        assert not (tmp_path / "store").exists()
        await ui.press("y")
        await ui.shows("Qualification: generating")


@in_a_loop
async def test_the_planner_runs_the_kv_cache_benchmark_and_makes_it_closed(tmp_path):
    plan = f"job: kvcache\nmodel: tiny-1b\ntensor-parallel: 128\nnum-users: 2\nduration: 2\ncache-dir: {tmp_path}/c"
    (tmp_path / "p.yaml").write_text(plan)
    async with opened((160, 48)) as ui:
        await ui.press("n", "o")
        await ui.type("p.yaml")
        await ui.shows("KV cache, tiny-1b, 2 users")
        await ui.press("r")
        await ui.shows("As mlpstorage reports it")
        await ui.press("a")
        await ui.shows("plan a run", "KV cache, tiny-1b, 2 users")
        await ui.press("c")
        await ui.shows("options 1 to 3", "1h13m")
