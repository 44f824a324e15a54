"""Running feedbench as a user does, with its state kept in a scratch folder."""

import contextlib
import json
import os
import select
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

FEEDBENCH = str(Path(sys.executable).with_name("feedbench"))
# These only keep a broken test from hanging; they assert nothing about speed.
EVENT_DEADLINE_S, COMMAND_DEADLINE_S = 240, 240


class Job:
    """A feedbench command under --json."""

    def __init__(self, words, env, wrapper=()):
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*wrapper, FEEDBENCH, "--json", *words],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,
        )
        self.events, self._unread = [], b""

    def _lines(self, what):
        deadline = time.monotonic() + EVENT_DEADLINE_S
        while True:
            while b"\n" in self._unread:
                line, _, self._unread = self._unread.partition(b"\n")
                yield line
            ready = select.select([self.process.stdout], [], [], max(0, deadline - time.monotonic()))[0]
            assert ready, f"gave up waiting for {what}; {self._so_far()}"
            if not (chunk := self.process.stdout.read(1 << 16)):
                assert not self._unread
                return
            self._unread += chunk

    def until(self, name, condition=lambda event: True):
        for line in self._lines(name):
            self.events.append(event := json.loads(line))
            assert event["schema"] == 1
            if event["event"] == name and condition(event):
                return event
        raise AssertionError(f"no such {name}; {self._so_far()}")

    def _so_far(self):
        findings = [(event["state"], event["kind"], event["summary"]) for event in self.all("finding")]
        return f"the first findings: {findings[:8]}; the last event: {self.events[-1:]}; {self.stderr}"

    def next(self):
        self.events.append(json.loads(next(self._lines("an event"))))
        return self.events[-1]

    def stepping(self, step=2):
        """The first progress event in which every rank has come this far."""
        # While the ranks are starting, an event has none.
        return self.until("progress", lambda e: min((rank["step"] or 0 for rank in e["ranks"]), default=0) >= step)

    def finding(self, kind, state="raised"):
        return self.until("finding", lambda event: (event["kind"], event["state"]) == (kind, state))

    def alarms(self):
        """Findings that say something is wrong, as against those that explain a figure."""
        return [event for event in self.all("finding") if event["state"] == "raised" and event["severity"] != "info"]

    def finish(self):
        self.result = (self.all("result") or [self.until("result")])[0]
        assert not list(self._lines("the end of the output"))
        self.code = self.process.wait(COMMAND_DEADLINE_S)
        self.metrics = self.result.get("metrics")
        return self

    def all(self, name):
        return [event for event in self.events if event["event"] == name]

    @property
    def run_dir(self):
        return Path(self.all("started")[0]["run_dir"])

    @property
    def stderr(self):
        self._errors.seek(0)
        return self._errors.read()


class Cli:
    def __init__(self, scratch):
        # What every command is run through.
        self.wrapper = []
        self.results = scratch / "results"
        # No test may reach the user's cloud account, or take the user's Slurm allocation.
        kept_out = ("AWS_", "AZURE_", "SLURM_")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(kept_out)}
        self.env = inherited | {"FEEDBENCH_RESULTS_DIR": str(self.results), "XDG_STATE_HOME": str(scratch / "state")}
        self.env |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
        self.env["XDG_CONFIG_HOME"] = str(scratch / "config")

    def hurry(self, scale=0.5):
        """Shorten the tick and the limits on waiting. One test of each limit leaves it at its real length."""
        self.env["FEEDBENCH_TIME_SCALE"] = str(scale)

    def start(self, line, *words, wrapper=()):
        """`line` is split like a shell's; each of `words` stays one argument."""
        return Job([*shlex.split(line), *map(str, words)], self.env, [*self.wrapper, *wrapper])

    def run(self, line, *words):
        return self.start(line, *words).finish()

    def text(self, line, *words):
        command = [*self.wrapper, FEEDBENCH, *shlex.split(line), *map(str, words)]
        return subprocess.run(
            command, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=COMMAND_DEADLINE_S
        )

    def datagen(self, data_dir, model, files, *params, ranks=1):
        job = self.run(f"training datagen -m {model} -np {ranks} -dd", data_dir, "-p", files_param(files), *params)
        assert job.code == 0, job.result
        return job

    def processes(self, module=""):
        """Those started through this object, known by the results folder in their environment."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                ours = process.environ().get("FEEDBENCH_RESULTS_DIR") == str(self.results)
                if ours and process.pid != os.getpid() and module in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def close(self):
        # One may start another while they are listed, and one that waits for storage stays listed.
        killed = set()
        while found := set(self.processes()) - killed:
            killed |= found
            for process in found:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        # A watcher that is killed cannot remove the spare file that it keeps on another disk.
        for link in self.results.glob("*/*/output.log.overflow"):
            with contextlib.suppress(FileNotFoundError):
                link.readlink().unlink()


def files_param(count):
    return f"dataset.num_files_train={count}"
