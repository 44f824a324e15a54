"""The console in a real terminal, against a real engine."""

from support.waiting import wait_for


def status(cli):
    return cli.run("runs").result["runs"][-1]["status"]


def test_a_run_from_start_to_result(terminal, data):
    terminal.type(f"feedbench training run -m retinanet -na 2 -dd {data} -p train.epochs=4 metric.au=0.1; echo code $?")
    terminal.shows("retinanet on 2 x b200", "target 10%", "demand", "ETA 0:0", "computing", "2 ranks, worst first")
    terminal.shows("Result", "meets the 10% target", "Read latency")
    terminal.press("q")
    terminal.shows("passed: AU", "code 0")


def test_leaving_is_not_stopping_and_stopping_asks(terminal, cli, data):
    terminal.type(f"feedbench training run -m retinanet -dd {data} -p train.epochs=1000")
    terminal.shows("computing")
    terminal.press("q")
    terminal.shows("The run goes on")
    terminal.type("feedbench attach; echo code $?")
    terminal.shows("computing")
    terminal.press("s")
    terminal.shows("Stop this run?")
    terminal.press("Enter")
    wait_for(lambda: "Stop this run?" not in terminal.screen(), "Cancel to close the question")
    assert status(cli) == "running"
    terminal.press("s")
    terminal.shows("Stop this run?")
    terminal.press("y")
    terminal.shows("Stopped on request")
    terminal.press("q")
    terminal.shows("code 130")


def test_ctrl_c_stops_a_run_that_was_started_here(terminal, cli, data):
    terminal.type(f"feedbench training run -m retinanet -dd {data} -p train.epochs=1000; echo code $?")
    terminal.shows("computing")
    terminal.press("C-c")
    terminal.shows("code 130")
    assert not cli.processes("engine")


def test_a_dropped_link_ends_only_the_console(terminal, cli, data):
    terminal.type(f"feedbench training run -m retinanet -dd {data} -p train.epochs=1000")
    terminal.shows("computing")
    terminal.hang_up()
    wait_for(lambda: not cli.processes("bin/feedbench"), "the console to exit")
    assert status(cli) == "running"


def test_a_watched_jobs_output_and_findings_stay_text(terminal):
    terminal.type("""feedbench watch -- sh -c 'echo "/mnt/[/data] [red]"; sleep 600'""")
    terminal.shows("\n /mnt/[/data] [red]", "I/O pressure", "flat-reads", "! 0")
    terminal.press("f")
    terminal.shows("critical", "rank 0", "Look at the stacks")


def test_a_sequence_passes_through_the_console(terminal, tmp_path):
    small = "-p model.num_layers=1 model.transformer.hidden_size=64 checkpoint.time_between_checkpoints=1.5"
    terminal.type(f"feedbench checkpointing run -m llama3-8b -np 2 -ncw 1 -ncr 1 --loops 2 {small} -cf {tmp_path}")
    terminal.shows("llama3-8b checkpoints", "Loops: run 1 of 2", "Checkpoints")
    terminal.shows("Loops: run 2 of 2  after run 1 of 2: W")
    terminal.shows("The loop: 2 runs")
    terminal.press("q")
    terminal.shows("completed: 2 runs")


def test_a_newcomer_gets_from_no_arguments_to_a_result(terminal, tmp_path):
    terminal.type(f"cd {tmp_path}; feedbench; echo code $?")
    terminal.shows("Press n to plan a run")
    terminal.press("n")
    terminal.shows("to be generated")
    # All in one burst, as over a slow link.
    terminal.press(*"jjjjj480", "Enter", *"jj3", "Enter", "r")
    terminal.shows("Generate the dataset first?", "480 files")
    terminal.press("y")
    terminal.shows("Result", "the 85% target", "Next  ")
    terminal.press("p")
    terminal.shows("REPLAY")
    terminal.press("q")
    terminal.shows("code 0")
