"""Ask botocore what AWS's own tools would take from ~/.aws, and which address a bucket has on AWS.

Only planning calls this, because botocore is large. It reads files and makes no request: its chain of credentials,
which may sign in or ask the metadata service, is never used.
"""

import os
from typing import TYPE_CHECKING, Any, NamedTuple

from feedbench.workloads.errors import Refusal

if TYPE_CHECKING:
    from botocore.session import Session

_SIGNS_IN = ("role_arn", "sso_session", "sso_start_url", "credential_process", "login_session")


class Profile(NamedTuple):
    # None for the default profile, if nobody asked for it by name.
    name: str | None = None
    keys: tuple[str, str, str] = ("", "", "")
    # Its keys would come from a service or a program, and expire.
    signs_in: bool = False
    endpoint_url: str | None = None
    region: str | None = None
    ca_bundle: str = ""
    addressing_style: str | None = None


def load() -> Profile:
    from botocore.configprovider import ConfiguredEndpointProvider
    from botocore.exceptions import BotoCoreError, ConfigParseError, ProfileNotFound

    try:
        settings: dict[str, Any] = (session := _session()).get_scoped_config()
        endpoint_url = ConfiguredEndpointProvider(session.full_config, settings, "s3", environ={}).provide()
        ignores_endpoint = session.get_config_variable("ignore_configured_endpoint_urls")
    except ProfileNotFound as error:
        raise Refusal(f"AWS_PROFILE is {error.kwargs['profile']}, and there is no such profile in ~/.aws.") from None
    except ConfigParseError as error:
        # The parser's own message may quote the line, which may hold a key.
        shape = "It must be UTF-8 with no byte order mark, and each line a [PROFILE] or NAME = VALUE."
        raise Refusal(f"Cannot read {error.kwargs['path']}. {shape}") from None
    except BotoCoreError as error:
        raise Refusal(f"Cannot use the AWS profile: {error}") from None
    key, secret, token = (
        settings.get(f"aws_{name}", "") for name in ("access_key_id", "secret_access_key", "session_token")
    )
    return Profile(
        name=session.profile,
        keys=(key, secret, token),
        signs_in="role_arn" in settings or (not key and any(name in settings for name in _SIGNS_IN)),
        endpoint_url=None if ignores_endpoint else endpoint_url,
        region=settings.get("region"),
        ca_bundle=settings.get("ca_bundle", ""),
        addressing_style=for_s3.get("addressing_style") if isinstance(for_s3 := settings.get("s3"), dict) else None,
    )


def bucket_url(bucket: str, region: str) -> str:
    """Return a bucket's URL on AWS, which has its name either in the host or as the path."""
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    # Another defaults_mode may ask the metadata service for the region.
    config = Config(signature_version=UNSIGNED, defaults_mode="legacy", ignore_configured_endpoint_urls=True)
    style = load().addressing_style or ("path" if "." in bucket else "virtual")
    config = config.merge(Config(s3={"addressing_style": style, "us_east_1_regional_endpoint": "regional"}))
    try:
        client = _session().create_client("s3", region, config=config)
        url: str = client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "k"})
    except BotoCoreError as error:
        reason = str(error).replace("\n", " ")[:200]
        raise Refusal(f"AWS has no address for the bucket {bucket} in {region}: {reason}. Check both.") from None
    return url.partition("?")[0].removesuffix("/k")


def _session() -> "Session":
    from botocore.session import Session

    # botocore would take a variable that is set and empty for a profile's name.
    named = next(
        filter(None, (os.environ.get(name, "").strip() for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE"))), None
    )
    return Session({"profile": (None, None, None, None)}, profile=named)
