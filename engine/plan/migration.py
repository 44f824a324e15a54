"""Bring a stored plan of version 1, which was one flat list of fields, to the shape of version 2."""

import contextlib
from typing import Any

_OF_THE_RUN = ("label", "stall_timeout_s", "sequence")
_PARTS = {
    "target": (
        *("folder", "direct", "drop_caches", "drop_caches_timeout_s", "evicts", "bypasses_cache", "direct_alignment"),
        *("scatters", "file_system", "mount", "endpoints", "proxy", "verifies_tls", "instance_credentials"),
    ),
    "placement": ("ranks", "hosts", "launching", "memory_bytes", "declared_host_bytes"),
    "submission": (
        *("edition", "mode", "allows_invalid", "system_name", "ignored", "results_dir", "separate_file_systems"),
        "series",
    ),
}


def from_version_1(flat: dict[str, Any]) -> dict[str, Any]:
    def taken(names: tuple[str, ...]) -> dict[str, Any]:
        return {name: flat.pop(name) for name in names if name in flat}

    # A dataset's plan had this only among DLIO's settings.
    with contextlib.suppress(KeyError, TypeError):
        flat["direct"] = flat["workload"]["reader"]["odirect"]
    run, parts = taken(_OF_THE_RUN), {part: taken(names) for part, names in _PARTS.items()}
    return run | ({"watched": flat | parts} if flat.get("job") == "watch" else {"groups": [flat | parts]})
