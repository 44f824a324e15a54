"""Back ends, which move byte ranges. Other code asks a back end what it can do, and never which one it is."""

from functools import cache
from importlib import import_module
from typing import NamedTuple

from feedbench.engine.storage.base import Backend


class Scheme(NamedTuple):
    # The module beside this one that defines its `BACKEND`.
    module: str
    url: str
    # The names of its environment variables start with this. They hold keys, so no launcher gets them.
    variables: str


SCHEMES = {
    "s3": Scheme("s3", "s3://BUCKET/PREFIX", "AWS_"),
    "az": Scheme("azure", "az://CONTAINER/PREFIX", "AZURE_"),
}
URLS = " or ".join(scheme.url for scheme in SCHEMES.values())


@cache
def backend_of(location: str) -> Backend:
    """Return the back end of a path or a URL."""
    name, is_url, _ = location.partition("://")
    module = SCHEMES[name].module if is_url and name in SCHEMES else "posix"
    backend: Backend = import_module(f"{__name__}.{module}").BACKEND
    return backend
