"""Which of a host's addresses and interfaces a run uses. Nothing here sends a packet."""

import contextlib
import ipaddress
import socket

import psutil

from feedbench.workloads.errors import Refusal

_V4, _V6 = socket.AF_INET, socket.AF_INET6


def address_for(hosts: list[str], interface: str | None) -> str:
    """Return this host's address on `interface`, or else on the route to `hosts`. IPv4 is used where it can be."""
    families = (_V6,) if any(":" in host for host in hosts) else (_V4, _V6)
    if interface:
        return _address_on(interface, families)
    for family in families:
        for host in hosts:
            # Debian maps a host's own full name to a loopback address.
            with contextlib.suppress(OSError):
                if not ipaddress.ip_address(address := _source_towards(host, family)).is_loopback:
                    return address
    raise Refusal(f"There is no route to {hosts[0]}, or its name does not resolve. Check it, or give --interface.")


def interface_for(address: str, interface: str | None) -> str:
    """Return this host's interface for reaching `address`."""
    family = _V6 if ":" in address else _V4
    try:
        own = _address_on(interface, (family,)) if interface else _source_towards(address, family)
    except OSError as error:
        raise Refusal(f"There is no route to {address}: {error.strerror}. Choose a network with --interface.") from None
    return interface or next((name for name, addresses in _addresses((family,)).items() if own in addresses), "lo")


def _addresses(families: tuple[int, ...]) -> dict[str, list[str]]:
    """Return each interface's addresses, less the link-local ones, which mean nothing to another host."""
    return {
        name: found
        for name, listed in psutil.net_if_addrs().items()
        if (found := [a.address for family in families for a in listed if a.family == family and "%" not in a.address])
    }


def _address_on(interface: str, families: tuple[int, ...]) -> str:
    if interface not in (known := _addresses(families)):
        kinds = " or ".join("IPv4" if family == _V4 else "IPv6" for family in families)
        raise Refusal(f"The interface {interface} has no {kinds} address. Give --interface one of {', '.join(known)}.")
    return known[interface][0]


def _source_towards(host: str, family: int) -> str:
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))
        return str(probe.getsockname()[0])
