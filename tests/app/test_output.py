import subprocess

import pytest
from support.cli import FEEDBENCH


@pytest.mark.parametrize(("redirection", "cause"), [(">/dev/full", "No space left"), (">&-", "it is closed")])
@pytest.mark.parametrize("words", ["--json runs", "training datasize -m unet3d", "--help"])
def test_output_that_cannot_be_written_fails_the_command(cli, words, redirection, cause):
    done = subprocess.run(f"{FEEDBENCH} {words} {redirection}", shell=True, env=cli.env, capture_output=True, text=True)
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (1, True, False)
