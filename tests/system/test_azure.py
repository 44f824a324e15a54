"""Azure Blob Storage, against Azurite."""

import shutil

import pytest
from support.azurite import ACCOUNT, KEY, Azurite, sas_token
from support.datasets import SMALL, TINY_CHECKPOINTS

RUN = "training run -p train.epochs=1 train.computation_time=0 metric.au=0 reader.batch_size=2"
CONNECTION = "AZURE_STORAGE_CONNECTION_STRING"


@pytest.fixture(scope="module")
def server(tmp_path_factory, needs):
    needs(shutil.which("azurite-blob"), "Azurite's `azurite-blob` on PATH")
    made = Azurite(tmp_path_factory.mktemp("azurite"))
    yield made
    made.close()


@pytest.fixture
def azure(server, cli):
    cli.env[CONNECTION] = server.connection
    return server


def stored(cli):
    return b"".join(path.read_bytes() for path in cli.results.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("model", "settings"),
    [("dlrm", SMALL["dlrm"]), ("unet3d", ["dataset.record_length_bytes=10e6", "dataset.record_length_bytes_stdev=0"])],
)
def test_a_dataset_is_generated_verified_read_and_cleaned(cli, azure, model, settings):
    url = azure.new_prefix()
    written = cli.datagen(url, model, 4, *settings, ranks=2).metrics["written_bytes"]
    assert written == sum(size for name, size in azure.sizes(url).items() if "/train/" in name)
    assert cli.run(f"training verify -m {model} -dd", url).metrics["read_bytes"] == written
    before = azure.served_bytes(f"{url}/{model}/train")
    job = cli.run(f"{RUN} -m {model} -dd", url)
    assert (job.code, job.metrics["read_bytes"]) == (0, azure.served_bytes(f"{url}/{model}/train") - before)
    assert (job.result["system"]["storage"]["file_system"], KEY.encode() in stored(cli)) == ("azure", False)
    assert (cli.run("clean --remove", url).code, azure.sizes(url)) == (0, {})


def test_checkpoints_and_a_kv_cache_with_a_sas_token(cli, azure):
    token, url = sas_token(), azure.new_prefix()
    cli.env[CONNECTION] = f'"BlobEndpoint={azure.endpoint};SharedAccessSignature=?{token}"'
    # These would make obstore sign in at Microsoft.
    cli.env |= dict.fromkeys(("AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET", "AZURE_TENANT_ID"), "of-another-program")
    cli.env["AZURE_AUTHORITY_HOST"] = azure.endpoint
    job = cli.run(f"checkpointing run -m llama3-8b -np 2 -ncw 1 -ncr 1 {TINY_CHECKPOINTS} -cf", url)
    assert (job.code, job.metrics["read_bytes"]) == (0, sum(azure.sizes(url).values())), job.result
    job = cli.run("kvcache run -m tiny-1b --tensor-parallel 512 --num-users 4 --duration 2 --cache-dir", f"{url}/kv")
    assert (job.code, job.metrics["read_bytes"] > 0, azure.sizes(f"{url}/kv")) == (0, True, {}), job.result
    assert token.rpartition("=")[2].encode() not in stored(cli)


def test_it_is_qualified_and_left_empty(cli, azure):
    job = cli.run("qualify -m retinanet --time-budget 75 --max-size 20M -dd", url := azure.new_prefix())
    assert (job.result["status"], job.metrics["read_bytes_per_s"] > 0, azure.sizes(url)) == ("completed", True, {})


def test_each_trouble_has_its_own_message(cli, azure):
    def message(connection, place=None):
        cli.env[CONNECTION] = connection
        job = cli.run("training datagen -m retinanet -p dataset.num_files_train=1 -dd", place or azure.new_prefix())
        assert (job.code in (1, 2), KEY[5:-5] in job.stderr + str(job.result)) == (True, False)
        return job.result["message"]

    assert "the container does not exist" in message(azure.connection, "az://absent/data")
    assert "rejects the key" in message(azure.connection.replace(KEY, "AAAA" + KEY[4:]))
    assert "Cannot use the settings" in message(azure.connection.replace(KEY, f"{KEY}!"))
    assert "may not do this" in message(f"BlobEndpoint={azure.endpoint};SharedAccessSignature={sas_token('rl')}")
    assert "--instance-credentials" in message(f"AccountName={ACCOUNT};BlobEndpoint={azure.endpoint}")
    assert "AZURE_STORAGE_ACCOUNT" in message("")


def test_an_account_has_azures_own_address_and_a_preview_asks_nothing_of_it(cli):
    cli.env |= {"AZURE_STORAGE_ACCOUNT": "lab1", "AZURE_STORAGE_KEY": KEY}
    result = cli.run("checkpointing configview -m llama3-8b -cf az://models/run").result
    assert (result["plan"]["endpoints"], result["official_command"]) == (["https://lab1.blob.core.windows.net"], None)
