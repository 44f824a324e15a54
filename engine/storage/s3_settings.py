"""Work out how to reach the object store, from the AWS_* and S3_ENDPOINT* variables and from an AWS profile.

The host that starts a run settles these for all. The values go to ranks over the probes' link, and nowhere else.
"""

import contextlib
import ipaddress
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from feedbench.engine.storage import aws_profile
from feedbench.workloads import text_file
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan

KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
# Of each, the first that is set counts. The order of the endpoints' variables is mlpstorage's.
_URIS, _TEMPLATE, _FILE = "S3_ENDPOINT_URIS", "S3_ENDPOINT_TEMPLATE", "S3_ENDPOINT_FILE"
_ENDPOINTS = (_URIS, _TEMPLATE, _FILE, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "S3_ENDPOINT")
_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
_PROFILES = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE")
_PROXIES = [spell(f"{what}_proxy") for what in ("http", "https", "all", "no") for spell in (str.lower, str.upper)]
# The text of AWS_CA_BUNDLE's file, which other hosts may not have.
_CERTIFICATES = "FEEDBENCH_CA_CERTIFICATES"
# The first says that the variables hold all there is to know, and the second is the bucket's URL on AWS.
_SETTLED, _ON_AWS = "FEEDBENCH_S3_SETTLED", "FEEDBENCH_S3_BUCKET_URL"
_VIRTUAL = "AWS_VIRTUAL_HOSTED_STYLE_REQUEST"
# Alibaba OSS and Tencent COS refuse a bucket's name in the path.
_VIRTUAL_HOSTED_ONLY = (".aliyuncs.com", ".myqcloud.com")
_MAX_CERTIFICATES = 100_000
_MAX_ENDPOINTS = 1024


def to_pass_on(plan: OwnPlan) -> dict[str, str]:
    """Return the settings as variables that need no file. An empty one is to be unset, so that all hosts agree."""
    given = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    given |= {name: os.environ.get(name, "") for name in _PROXIES}
    given |= dict.fromkeys((*_ENDPOINTS, *_PROFILES), "") | dict(zip(KEYS, keys(plan), strict=True))
    given |= {_URIS: ",".join(endpoints()), "AWS_REGION": region(), "AWS_CA_BUNDLE": _bundle()}
    given |= {
        _VIRTUAL: "true" * _is_virtual_hosted(),
        _SETTLED: "yes",
        _ON_AWS: "" if endpoints() else bucket_url(plan),
    }
    text = certificates()
    # A system's whole bundle is too long to send, and is at the same path everywhere.
    return given | {_CERTIFICATES: text if len(text) < _MAX_CERTIFICATES else ""}


def keys(plan: OwnPlan) -> tuple[str, ...]:
    """Return the values of `KEYS`. As in the AWS command line, the variables beat the profile."""
    found = tuple(os.environ.get(name, "").strip() for name in KEYS)
    if (found[0] and found[1]) or (not (profile := _profile()).name and plan.instance_credentials):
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
        return [_checked(url, "the AWS profile's endpoint_url")] if url else []
    text = os.environ[name]
    if name == _FILE:
        lines = enumerate((line.partition("#")[0] for line in text_file.read(Path(text)).splitlines()), 1)
        urls = [_checked(url, f"line {number} of {text}") for number, line in lines for url in _words(line)]
    else:
        urls = [_checked(url, name) for word in _words(text) for url in _expanded(word)]
    if not 0 < len(urls) <= _MAX_ENDPOINTS:
        raise Refusal(f"{name} must name from 1 to {_MAX_ENDPOINTS:,} endpoints. Check it.")
    return urls


def region() -> str:
    return _first(_REGIONS) or _profile().region or "us-east-1"


def bucket_url(plan: OwnPlan, endpoint: str | None = None) -> str:
    """Return the URL of the plan's bucket on that server, or else on AWS. Its name is in the host, or is the path."""
    bucket = plan.folder.split("/")[2]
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


def proxy_for(url: str) -> tuple[str, bool]:
    """Return the proxy that the variables name for such a URL, or "", and whether `no_proxy` exempts this one."""
    from urllib.request import getproxies

    parts, proxies = urlsplit(url), getproxies()
    proxy = os.environ.get("AWS_PROXY_URL") or proxies.get(parts.scheme) or proxies.get("all", "")
    exempt = any(_covers(word, parts.hostname or "", parts.netloc) for word in _words(proxies.get("no", "")))
    return proxy if "://" in proxy or not proxy else f"http://{proxy}", exempt


def _covers(entry: str, host: str, with_port: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    domain = entry.lower().lstrip("*.")
    return entry == "*" or domain in (host, with_port.lower()) or host.endswith(f".{domain}")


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
    """A template holds one range, as in http://10.0.0.{1...8}:9000."""
    if not (span := re.search(r"\{(\d{1,9})\.\.\.?(\d{1,9})\}", word)):
        return [word]
    numbers = range(int(span[1]), int(span[2]) + 1)[: _MAX_ENDPOINTS + 1]
    return [word.replace(span[0], f"{number:0{len(span[1])}}", 1) for number in numbers]


def _checked(url: str, source: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isascii() or re.search(r"[@{} ]", url):
        raise Refusal(f"An endpoint in {source} must look like https://HOST:PORT, with no user or password in it.")
    return url.rstrip("/")
