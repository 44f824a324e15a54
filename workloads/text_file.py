"""Small text files, in the encodings that editors save them in."""

import json
from pathlib import Path

from feedbench.workloads.errors import Refusal

_MAX_BYTES = 1 << 20


def read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise Refusal(f"{path} is over 1 MiB, so it is not a settings file.")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Refusal(f"{path} is neither UTF-8 nor UTF-16 text. Save it as UTF-8.") from None
