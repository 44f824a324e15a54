"""Microsoft's emulator of Azure Blob Storage, on loopback."""

import base64
import contextlib
import hashlib
import hmac
import os
import subprocess
import urllib.parse
import urllib.request

import obstore
from obstore.store import AzureStore
from support.ports import free_ports
from support.waiting import wait_for

ACCOUNT, KEY = "bench", base64.b64encode(b"the key of feedbench's tests, and of nothing else").decode()
CONTAINER = "test"


def sas_token(permissions="rwdlac"):
    """Sign a token for the whole account."""
    fields = {"sp": permissions, "ss": "b", "srt": "sco", "st": "", "se": "2100-01-01T00:00:00Z", "sip": "", "spr": ""}
    fields["sv"] = "2019-12-12"
    signed = hmac.digest(base64.b64decode(KEY), "\n".join([ACCOUNT, *fields.values(), ""]).encode(), hashlib.sha256)
    return urllib.parse.urlencode({k: v for k, v in fields.items() if v} | {"sig": base64.b64encode(signed)})


class Azurite:
    def __init__(self, folder):
        (port,) = free_ports(1)
        self.endpoint = f"http://127.0.0.1:{port}/{ACCOUNT}"
        self.connection = f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={self.endpoint};"
        self._log = folder / "requests"
        command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), "--location", folder]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*command, "--disableTelemetry", "--skipApiVersionCheck"],
                env=os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        config = {"account_name": ACCOUNT, "account_key": KEY, "endpoint": self.endpoint}
        self.store = AzureStore(CONTAINER, config=config, client_options={"allow_http": True})
        try:
            wait_for(self._make_container, "Azurite", 180)
        except BaseException:
            self.close()
            raise

    def _make_container(self):
        request = urllib.request.Request(f"{self.endpoint}/{CONTAINER}?restype=container&{sas_token()}", method="PUT")
        with contextlib.suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request):
            return True

    def new_prefix(self):
        return f"az://{CONTAINER}/{os.urandom(4).hex()}"

    def sizes(self, prefix):
        """Return the size of each blob below a prefix."""
        return {e["path"]: e["size"] for page in obstore.list(self.store, prefix.split("/", 3)[3]) for e in page}

    def served_bytes(self, prefix):
        """Add up the server's own log of its answers to the ranged reads below a prefix."""
        lines = (line.split() for line in self._log.read_text().splitlines() if prefix.split("/", 3)[3] in line)
        return sum(int(words[-1]) for words in lines if '"GET' in words and words[-2] == "206")

    def close(self):
        self._process.kill()
        self._process.wait(60)
