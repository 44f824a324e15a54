import json
import stat
import tarfile

import pytest
from support.recordings import record

from feedbench.engine.system.secrets import Stream, known_values, redact, redact_command

SECRET = "hunter2hunter2hunter2"


@pytest.mark.parametrize(
    "form",
    [
        "{'secret_access_key': '%s', 'region': 'x'}",
        "AWS_SESSION_TOKEN=%s",
        "password: %s",
        "API_KEY_PROD=%s",
        "DB_PASSWORD_2=%s",
        "SECRET_KEY_BASE: %s",
        "\x1b[33mapi_key\x1b[0m=\x1b[32m'%s'\x1b[0m",
        '{"body": "{\\"password\\": \\"%s\\"}"}',
        "Cookie: theme=dark; session=%s",
        "https://hooks.slack.com/services/T0001/B0002/%s",
        "using sk-proj-%s",
        "https://me:a@%s@example.org/",
        "-----BEGIN RSA PRIVATE KEY-----\nAAAA%s\n-----END RSA PRIVATE KEY-----",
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
        "PASSWORD_FILE=/run/secrets/db SECRET_MIN_LENGTH=12 token_type_ids=[0,0] key_name=attention_mask",
        "\x1b[32mloss\x1b[0m=0.25 task-0123456789012345678901234",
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


def test_values_of_several_lines_are_blanked_a_line_at_a_time():
    stream = Stream(known_values({"DEPLOY_PRIVATE_KEY": f"-----BEGIN KEY-----\n{SECRET}\nlast"}, ()))
    lines = [SECRET, "-----BEGIN PRIVATE KEY-----", "AAAAunknown1", "BBBBunknown2", "-----END PRIVATE KEY-----", "done"]
    shown = "".join(stream.redact(f"{line}\n") for line in lines)
    assert ("hunter2" in shown, "unknown" in shown, shown.endswith("-----\ndone\n")) == (False, False, True)


def test_the_verbose_log_has_no_launcher_secret(cli, tmp_path):
    line = "training datagen -m retinanet -np 1 -p dataset.num_files_train=1 --verbose --mpi-params"
    done = cli.text(line, f"-genv HF_TOKEN {SECRET}", "-dd", tmp_path / "d")
    assert (done.returncode, "HF_TOKEN" in done.stderr, SECRET in done.stdout + done.stderr) == (0, True, False)


@pytest.mark.parametrize("word", ["training", "retinanet"])
def test_a_secret_that_is_one_of_our_words_spoils_neither_a_bundle_nor_a_command(cli, tmp_path, word):
    run = record(cli.results, 1, 3)
    cli.env["AWS_SECRET_ACCESS_KEY"] = word
    archive = tmp_path / "case.tar.gz"
    assert cli.run("bundle --output", archive).code == 0
    with tarfile.open(archive) as packed:
        assert {entry.mode for entry in packed} | {stat.S_IMODE(archive.stat().st_mode)} == {0o600}
        packed.extractall(tmp_path / "case", filter="data")
    unpacked = tmp_path / "case/feedbench" / run.id
    assert {event["phase"] for event in cli.run("replay", unpacked).all("progress")} == {"training"}
    assert "training retinanet run" in cli.run("training configview -m retinanet").result["official_command"]
