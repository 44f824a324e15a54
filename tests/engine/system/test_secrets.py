import json
import stat

import pytest

from feedbench.engine.system.secrets import known_values, redact, redact_command

SECRET = "hunter2hunter2hunter2"


@pytest.mark.parametrize(
    "form",
    [
        "{'secret_access_key': '%s', 'region': 'x'}",
        "AWS_SESSION_TOKEN=%s",
        "password: %s",
        "export MYSQL_PWD=%s; python train.py",
        "STORAGE_KEY=%s python train.py",
        "python train.py --hf-token %s",
        "curl -H 'Authorization: Bearer %s'",
        "curl -u me:%s",
        "https://me:%s@example.org/",
        "https://%s@example.org/repo.git",
        "https://example.org/o?X-Amz-Signature=%s&X-Amz-Expires=60",
        "https://example.org/o?sv=1&sig=%s",
        "https://example.org/o?access_token=%s",
    ],
)
def test_secrets_are_blanked_in_output_and_in_a_shells_command(form):
    command = ["bash", "-c", form % SECRET]
    assert "hunter2" not in redact(command[-1], ())
    assert "hunter2" not in " ".join(redact_command(command, known_values({}, command)))


@pytest.mark.parametrize(
    "line",
    [
        "ms/token: 12.5 loss/token=0.30000000000001 eos_token=</s> tokens: 512",
        "train.py --max_token 131072 --key attention_mask --credentials /etc/keys.json",
        "https://example.org:8443/a@b",
    ],
)
def test_what_only_has_such_a_name_is_left_alone(line):
    assert (redact(line, ()), redact_command(line.split(), ())) == (line, tuple(line.split()))


def test_launcher_flags_reach_the_ranks_and_no_file_and_files_are_private(cli, data):
    job = cli.start(f"training run -m retinanet -p train.epochs=1000 --mpi-params='-genv API_KEY {SECRET}' -dd", data)
    job.stepping()
    assert cli.processes("engine.rank")[-1].environ()["API_KEY"] == SECRET
    cli.run("stop")
    assert SECRET not in json.dumps(job.finish().events) + job.stderr
    files = list(job.run_dir.iterdir())
    assert [path.name for path in files if SECRET.encode() in path.read_bytes()] == []
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (job.run_dir, *files)} == {0}
