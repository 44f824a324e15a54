"""Programs and libraries that were installed with us."""

from functools import cache
from pathlib import Path


@cache
def file(package: str, name: str) -> Path | None:
    """Found through the package's own record, because PATH may hold another, or not our environment at all."""
    # Slow to import, and a command that only sizes a dataset never gets here.
    from importlib import metadata

    try:
        files = metadata.files(package) or ()
    except metadata.PackageNotFoundError:
        return None
    return next((Path(found.locate()).resolve() for found in files if found.name == name), None)
