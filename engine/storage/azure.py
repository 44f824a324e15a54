"""Azure Blob Storage, with the account and its keys from the Azure command line's variables."""

import errno
import os
from functools import partial
from typing import Any, NamedTuple

from feedbench.engine.storage.object_backend import ObjectBackend, Route, checked_endpoint
from feedbench.engine.storage.target import Target
from feedbench.workloads.errors import Refusal

_CONNECTION = "AZURE_STORAGE_CONNECTION_STRING"
_ERRORS = (
    (r"ContainerNotFound", errno.ENXIO, "the container does not exist at {where}. Check its name, or create it"),
    (r"BlobAlreadyExists", errno.EEXIST, "it is there already"),
    (
        r"AuthenticationFailed|AuthorizationFailure|InvalidAuthenticationInfo",
        errno.EACCES,
        "{where} rejects the key or the SAS token. Check that it is this account's, and has not expired",
    ),
    (
        r"Authorization\w+Mismatch",
        errno.EACCES,
        "the SAS token or the identity may not do this at {where}. It needs to read, list, create, write and delete",
    ),
)


class _Account(NamedTuple):
    name: str
    key: str
    sas_token: str
    endpoint: str


class Azure(ObjectBackend):
    name = "azure"

    def endpoints(self) -> list[str]:
        # A preview needs no account.
        return [_account().endpoint] if _setting(_CONNECTION) or _setting("AZURE_STORAGE_ACCOUNT") else []

    def url(self, target: Target, endpoint: str | None) -> str:
        return endpoint or "https://blob.core.windows.net"

    def own_variables(self, target: Target) -> dict[str, str]:
        name, key, sas_token, endpoint = _account()
        settings = f"AccountName={name};AccountKey={key};SharedAccessSignature={sas_token};BlobEndpoint={endpoint}"
        return {_CONNECTION: settings}

    def route(self, target: Target, endpoint: str | None) -> Route:
        from obstore.store import AzureStore, HTTPStore

        from feedbench.engine.system import linux

        account = _account()
        config: Any = {"account_name": account.name, "endpoint": account.endpoint}
        if account.key or account.sas_token:
            config |= {"account_key": account.key} if account.key else {"sas_key": account.sas_token}
            # obstore reads variables too, and with those of a service principal it would sign in instead.
            others = {name: "" for name in os.environ if name.startswith("AZURE_")}
            linux.set_variables(others | self.own_variables(target))
        elif not target.instance_credentials:
            raise Refusal(
                f"Azure needs AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN, or one of those in {_CONNECTION}. "
                "On a virtual machine with a managed identity, pass --instance-credentials."
            )
        container, keys = self.split(target.folder)[0], (account.key, account.sas_token)
        route = Route(account.endpoint, account.endpoint, partial(AzureStore, container, config=config), keys, _ERRORS)
        if "sas_key" not in config:
            return route
        # obstore sends even one delete as a batch, which Azurite refuses to a token. Every server takes a plain one.
        signed = f"{account.endpoint}/{container}?{account.sas_token}"
        return route._replace(connect_to_remove=partial(HTTPStore, signed))


def _account() -> _Account:
    """Read the account from the connection string, or else from the separate variables."""
    if text := _setting(_CONNECTION):
        pairs = (part.partition("=") for part in text.split(";"))
        given = {name.strip().lower(): value.strip() for name, _, value in pairs}
        name, key, token = (given.get(each, "") for each in ("accountname", "accountkey", "sharedaccesssignature"))
    else:
        given = {}
        name, key, token = (_setting(f"AZURE_STORAGE_{each}") for each in ("ACCOUNT", "KEY", "SAS_TOKEN"))
    if not name and not given.get("blobendpoint"):
        raise Refusal(f"Azure needs {_CONNECTION} with an AccountName or a BlobEndpoint, or AZURE_STORAGE_ACCOUNT.")
    scheme, suffix = given.get("defaultendpointsprotocol", "https"), given.get("endpointsuffix", "core.windows.net")
    endpoint = checked_endpoint(given.get("blobendpoint") or f"{scheme}://{name}.blob.{suffix}", "the Azure settings")
    # A string with a SAS token may lack the name. An emulator has it as the path, and Azure at the start of the host.
    host, _, path = endpoint.partition("://")[2].partition("/")
    return _Account(name or path or host.partition(".")[0], key, token.lstrip("?"), endpoint)


def _setting(name: str) -> str:
    """Read a variable. `az` prints its values in quotes, and people keep those."""
    return os.environ.get(name, "").strip().strip("\"'")


BACKEND = Azure()
