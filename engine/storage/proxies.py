"""Which proxy the environment names for an object store."""

import contextlib
import ipaddress
import os
from urllib.parse import urlsplit

VARIABLES = [spell(f"{what}_proxy") for what in ("http", "https", "all", "no") for spell in (str.lower, str.upper)]


def proxy_for(url: str) -> tuple[str, bool]:
    """Return the proxy that the variables name for such a URL, or "", and whether `no_proxy` exempts this one."""
    from urllib.request import getproxies

    parts, proxies = urlsplit(url), getproxies()
    proxy = os.environ.get("AWS_PROXY_URL") or proxies.get(parts.scheme) or proxies.get("all", "")
    exempt = any(
        _covers(word, parts.hostname or "", parts.netloc) for word in proxies.get("no", "").replace(",", " ").split()
    )
    return proxy if "://" in proxy or not proxy else f"http://{proxy}", exempt


def _covers(entry: str, host: str, with_port: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    domain = entry.lower().lstrip("*.")
    return entry == "*" or domain in (host, with_port.lower()) or host.endswith(f".{domain}")
