"""Amazon S3, and the many stores that speak its protocol."""

import errno
import os
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from feedbench.engine.storage import s3_settings
from feedbench.engine.storage.object_backend import ObjectBackend, Route
from feedbench.engine.storage.target import Target
from feedbench.workloads.errors import Refusal

_ERRORS = (
    (r"NoSuchBucket", errno.ENXIO, "the bucket does not exist at {where}. Check its name, or create it"),
    (
        r"SecondLevelDomainForbidden|PathStyleDomainForbidden|[Vv]irtual.host",
        errno.EINVAL,
        "{where} wants the bucket's name in the host. Set AWS_VIRTUAL_HOSTED_STYLE_REQUEST=true",
    ),
    (r"RequestTimeTooSkewed", errno.EACCES, "this host's clock is too far from that of {where}. Set it right"),
    (
        r"InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|InvalidToken",
        errno.EACCES,
        "{where} rejects the key. Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile",
    ),
    (
        r"PermanentRedirect|AuthorizationHeaderMalformed|[Rr]eceived redirect",
        errno.EINVAL,
        "the bucket is in another region. Set AWS_REGION",
    ),
)


class S3(ObjectBackend):
    name, official_name = "s3", "object"
    endpoints = staticmethod(s3_settings.endpoints)
    url = staticmethod(s3_settings.bucket_url)
    own_variables = staticmethod(s3_settings.to_pass_on)

    def route(self, target: Target, endpoint: str | None) -> Route:
        from obstore.store import S3Store

        from feedbench.engine.system import linux

        bucket, url, keys = self.split(target.folder)[0], self.url(target, endpoint), s3_settings.keys(target)
        key, secret, token = keys
        if not (key and secret) and not target.instance_credentials:
            raise Refusal(
                "S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or an AWS profile. "
                "On a cloud instance with a role, pass --instance-credentials."
            )
        if not (key + token).isascii() or not (key + token).isprintable():
            raise Refusal("AWS_ACCESS_KEY_ID or AWS_SESSION_TOKEN holds a character that no key has. Set it again.")
        # obstore reads these variables too, and crashes on one that is set and empty.
        linux.set_variables({name: "" for name, value in os.environ.items() if name.startswith("AWS_") and not value})
        in_path = urlsplit(url).path.endswith(f"/{bucket}")
        config: Any = {
            **dict.fromkeys(("endpoint", "aws_endpoint_url_s3"), url.removesuffix(f"/{bucket}") if in_path else url),
            "region": s3_settings.region(),
            "virtual_hosted_style_request": not in_path,
            "s3_express": not endpoint and bucket.endswith("--x-s3"),
            # We remove one object at a time, and some stores, such as Google's, have no bulk delete.
            "disable_bulk_delete": True,
        }
        config |= {"access_key_id": key, "secret_access_key": secret} if key and secret else {}
        config |= {"session_token": token} if token else {}
        connect = partial(S3Store, bucket, config=config)
        return Route(endpoint or "AWS", url, connect, keys, _ERRORS, s3_settings.certificates(), signs_urls=True)

    def official_settings(self, target: Target) -> dict[str, str]:
        servers = {"AWS_ENDPOINT_URL": target.endpoints[0]} if target.endpoints else {}
        servers |= {"S3_ENDPOINT_URIS": ",".join(target.endpoints)} if len(target.endpoints) > 1 else {}
        bucket = self.split(target.folder)[0]
        return {"BUCKET": bucket, **servers, "AWS_REGION": s3_settings.region(), "STORAGE_LIBRARY": "s3dlio"}


BACKEND = S3()
