"""Makes the README's picture from a real run, in which one rank is stopped: python docs/screenshot.py."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from feedbench.app.console.app import Console
from feedbench.engine.records.runs import Run


def feedbench(line):
    output = subprocess.check_output([sys.executable, "-m", "feedbench", "--json", *line.split()], text=True)
    return json.loads(output.splitlines()[-1])


async def picture(run):
    async with Console(None, run=run).run_test(size=(100, 26)) as pilot:
        pilot.app.theme = "dark"
        await asyncio.sleep(32)
        os.kill(pilot.app.screen.following.snapshot.ranks[5].pid, signal.SIGSTOP)
        await asyncio.sleep(11)
        return pilot.app.export_screenshot(title="feedbench")


with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
    os.environ["XDG_CONFIG_HOME"] = os.environ["XDG_STATE_HOME"] = os.environ["FEEDBENCH_RESULTS_DIR"] = scratch
    feedbench(f"training datagen -m retinanet -np 2 -dd {scratch}/data -p dataset.num_files_train=19200")
    started = feedbench(f"training run -m retinanet -na 6 -dd {scratch}/data --o-direct --detach")
    try:
        svg = asyncio.run(picture(Run(Path(started["run_dir"]))))
    finally:
        feedbench("stop")
svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
# Without the fonts that it would fetch.
Path(__file__).with_name("console.svg").write_text(re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL), "utf-8")
