"""A real S3 server on loopback: SeaweedFS."""

import contextlib
import json
import os
import socket
import subprocess
import urllib.request

import obstore
from obstore.store import S3Store
from support.ports import free_ports
from support.waiting import wait_for

KEY, SECRET = "AKIAFEEDBENCHTEST", "s3cr3t-of-the-tests-0123456789"
BUCKET = "bench"
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


class Server:
    def __init__(self, folder):
        self._ports = ports = dict(zip([*_PORTS, "s3.port.https"], free_ports(9), strict=True))
        self.endpoint, self.secure_endpoint = (
            f"{scheme}://127.0.0.1:{ports[name]}" for scheme, name in (("http", "s3.port"), ("https", "s3.port.https"))
        )
        self.env = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT_URL": self.endpoint}
        self.ca = _certificates(folder)
        user = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        flags = {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "s3.port.iceberg": 0,
        }
        flags |= {"s3.config": "s3.json", "s3.key.file": "server.key", "s3.cert.file": "server.pem"}
        flags |= {
            "filer.localSocket": "f.sock",
            "s3.localSocket": "s.sock",
            "volume.max": 100,
            "master.volumeSizeLimitMB": 1000,
        }
        flags |= {"volume.minFreeSpace": "100MiB", "master.electionTimeout": "1s"}
        command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in (flags | ports).items())]
        with (folder / "log").open("wb") as log:
            self._process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        config = {"endpoint": self.endpoint, "access_key_id": KEY, "secret_access_key": SECRET, "region": "us-east-1"}
        self.store = S3Store(BUCKET, config=config, client_options={"allow_http": True})
        try:
            wait_for(self._ready, "the S3 server", 180)
        except BaseException:
            self.close()
            raise

    def _filer(self, path, method="GET"):
        url = f"http://127.0.0.1:{self._ports['filer.port']}/buckets/{BUCKET}/{path}"
        request = urllib.request.Request(url, method=method, headers={"Accept": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10) as answer:
            return answer.read()

    def _ready(self):
        with contextlib.suppress(OSError):
            self._filer("", "POST")
        with contextlib.suppress(OSError, obstore.exceptions.BaseError):
            socket.create_connection(("127.0.0.1", self._ports["s3.port"])).close()
            return obstore.put(self.store, "ready", b"yes")

    def new_prefix(self):
        return f"s3://{BUCKET}/{os.urandom(4).hex()}"

    def keys(self, prefix):
        """Return the names of the objects at any depth below a prefix."""
        return [entry["path"] for page in obstore.list(self.store, prefix.split("/", 3)[3]) for entry in page]

    def unfinished_uploads(self):
        with contextlib.suppress(OSError):
            return json.loads(self._filer(".uploads/"))["Entries"] or []
        return []

    def close(self):
        self._process.kill()
        self._process.wait(60)


def _certificates(folder):
    new = "openssl req -x509 -days 2 -nodes -newkey rsa:2048"
    signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for name, more in (("ca", ""), ("server", signed)):
        command = f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "ca.pem"
