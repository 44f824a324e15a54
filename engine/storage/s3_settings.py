"""Work out how to reach the object store, from the AWS_* and S3_ENDPOINT* variables and from an AWS profile.

The host that starts a run settles these for all. The values go to ranks over the probes' link, and nowhere else.
"""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from feedbench.engine.storage import aws_profile
from feedbench.engine.storage.object_backend import checked_endpoint
from feedbench.engine.storage.target import Target
from feedbench.workloads import text_file
from feedbench.workloads.errors import Refusal

KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
# Of each, the first that is set counts. The order of the endpoints' variables is mlpstorage's.
_URIS, _TEMPLATE, _FILE = "S3_ENDPOINT_URIS", "S3_ENDPOINT_TEMPLATE", "S3_ENDPOINT_FILE"
_ENDPOINTS = (_URIS, _TEMPLATE, _FILE, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "S3_ENDPOINT")
_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
_PROFILES = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE")
# The text of AWS_CA_BUNDLE's file, which other hosts may not have.
_CERTIFICATES = "FEEDBENCH_CA_CERTIFICATES"
# The first says that the variables hold all there is to know, and the second is the bucket's URL on AWS.
_SETTLED, _ON_AWS = "FEEDBENCH_S3_SETTLED", "FEEDBENCH_S3_BUCKET_URL"
_VIRTUAL = "AWS_VIRTUAL_HOSTED_STYLE_REQUEST"
# Alibaba OSS and Tencent COS refuse a bucket's name in the path.
_VIRTUAL_HOSTED_ONLY = (".aliyuncs.com", ".myqcloud.com")
_MAX_CERTIFICATES = 100_000
_MAX_ENDPOINTS = 1024


def to_pass_on(target: Target) -> dict[str, str]:
    """Return the settings as variables that need no file. An empty one is to be unset, so that all hosts agree."""
    given = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    given |= dict.fromkeys((*_ENDPOINTS, *_PROFILES), "") | dict(zip(KEYS, keys(target), strict=True))
    given |= {_URIS: ",".join(endpoints()), "AWS_REGION": region(), "AWS_CA_BUNDLE": _bundle()}
    given |= {
        _VIRTUAL: "true" * _is_virtual_hosted(),
        _SETTLED: "yes",
        _ON_AWS: "" if endpoints() else bucket_url(target),
    }
    text = certificates()
    # A system's whole bundle is too long to send, and is at the same path everywhere.
    return given | {_CERTIFICATES: text if len(text) < _MAX_CERTIFICATES else ""}


def keys(target: Target) -> tuple[str, ...]:
    """Return the values of `KEYS`. As in the AWS command line, the variables beat the profile."""
    found = tuple(os.environ.get(name, "").strip() for name in KEYS)
    if (found[0] and found[1]) or (not (profile := _profile()).name and target.instance_credentials):
        return found
    if profile.signs_in or (profile.name and not profile.keys[0]):
        name = profile.name or "default"
        raise Refusal(
            f"The AWS profile {name} has no keys of its own, and feedbench contacts no sign-in service. "
            f'Get keys with: eval "$(aws configure export-credentials --profile {name} --format env)"'
        )
    return profile.keys


def endpoints() -> list[str]:
    """Return the servers' URLs. With none, the store is AWS's."""
    name = next((name for name in _ENDPOINTS if os.environ.get(name, "").strip()), None)
    if not name:
        url = _profile().endpoint_url
        return [checked_endpoint(url, "the AWS profile's endpoint_url")] if url else []
    text = os.environ[name]
    if name == _FILE:
        lines = enumerate((line.partition("#")[0] for line in text_file.read(Path(text)).splitlines()), 1)
        urls = [checked_endpoint(url, f"line {number} of {text}") for number, line in lines for url in _words(line)]
    else:
        urls = [checked_endpoint(url, name) for word in _words(text) for url in _expanded(word)]
    if not 0 < len(urls) <= _MAX_ENDPOINTS:
        raise Refusal(f"{name} must name from 1 to {_MAX_ENDPOINTS:,} endpoints. Check it.")
    return urls


def region() -> str:
    return _first(_REGIONS) or _profile().region or "us-east-1"


def bucket_url(target: Target, endpoint: str | None = None) -> str:
    """Return the URL of the target's bucket on that server, or else on AWS. Its name is in the host, or is the path."""
    bucket = target.folder.split("/")[2]
    if not endpoint:
        return os.environ.get(_ON_AWS) or aws_profile.bucket_url(bucket, region())
    scheme, _, host = endpoint.partition("://")
    if _is_virtual_hosted() or (urlsplit(endpoint).hostname or "").endswith(_VIRTUAL_HOSTED_ONLY):
        return f"{scheme}://{bucket}.{host.removeprefix(f'{bucket}.')}"
    return f"{endpoint}/{bucket}"


def certificates() -> str:
    if (text := os.environ.get(_CERTIFICATES, "")) or not (path := _bundle()):
        return text
    try:
        text = Path(path).expanduser().read_text("ascii", errors="ignore")
    except OSError as error:
        raise Refusal(f"Cannot read AWS_CA_BUNDLE, {path}: {error.strerror}.") from None
    if "BEGIN CERTIFICATE" not in text:
        raise Refusal(f"AWS_CA_BUNDLE, {path}, holds no certificate in PEM form.")
    return text


def _first(names: tuple[str, ...]) -> str:
    return next(filter(None, map(os.environ.get, names)), "").strip()


def _bundle() -> str:
    return os.environ.get("AWS_CA_BUNDLE") or _profile().ca_bundle


def _is_virtual_hosted() -> bool:
    if text := os.environ.get(_VIRTUAL, "").strip().lower():
        return text in ("true", "1", "yes", "on")
    return _profile().addressing_style == "virtual"


def _profile() -> aws_profile.Profile:
    return aws_profile.Profile() if os.environ.get(_SETTLED) else aws_profile.load()


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _expanded(word: str) -> list[str]:
    """Expand the range in a template, as in http://10.0.0.{1...8}:9000."""
    if not (span := re.search(r"\{(\d{1,9})\.\.\.?(\d{1,9})\}", word)):
        return [word]
    numbers = range(int(span[1]), int(span[2]) + 1)[: _MAX_ENDPOINTS + 1]
    return [word.replace(span[0], f"{number:0{len(span[1])}}", 1) for number in numbers]
