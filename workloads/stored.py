"""Reading our own versioned JSON files."""

from pathlib import Path
from typing import Any

import msgspec

from feedbench.workloads.errors import Refusal

VERSION = 1


class _Versioned(msgspec.Struct):
    version: int = VERSION
    # What a result calls its version.
    schema: int = VERSION


class TooNew(Refusal):
    """A file or a run that a later release made."""


def decode(text: bytes, kind: Any, path: Path | str, newest: int = VERSION) -> Any:
    """Decode a file whose format may be of any version up to `newest`."""
    try:
        stated = msgspec.json.decode(text, type=_Versioned)
        if (version := max(stated.version, stated.schema)) > newest:
            raise TooNew(f"{path} is in format {version}, from a newer feedbench. Upgrade to open it.")
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        # Within one format a later release may add a status, or a load or of finding.
        if str(error).startswith(("Invalid enum value", "Invalid value")):
            raise TooNew(f"{path} seems to be from a newer feedbench ({error}). Upgrade to open it.") from None
        raise Refusal(f"{path} is damaged ({error}). Restore it from a copy.") from None
