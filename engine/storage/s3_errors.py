"""obstore's errors as OSError, each kind with a message of its own."""

import errno
import os
import re

from feedbench.engine.storage import s3_settings
from feedbench.engine.system import secrets

# The first that fits counts.
_KINDS = (
    (r"NoSuchBucket", errno.ENXIO, "the bucket does not exist at {where}. Check its name, or create it"),
    (r"RequestTimeTooSkewed", errno.EACCES, "this host's clock is too far from that of {where}. Set it right"),
    (
        r"InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|InvalidToken",
        errno.EACCES,
        "{where} rejects the key. Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    ),
    (
        r"AccessDenied|403 Forbidden|401 Unauth",
        errno.EACCES,
        "{where} denies access. Check the key, and what it may do",
    ),
    (
        r"SlowDown|503 Service|429 Too",
        errno.EBUSY,
        "{where} is throttling, and went on through every retry. Lower storage.storage_options.prefetch_window",
    ),
    (
        r"PermanentRedirect|AuthorizationHeaderMalformed|[Rr]eceived redirect",
        errno.EINVAL,
        "the bucket is in another region. Set AWS_REGION",
    ),
    (
        r"InvalidCertificate|UnknownIssuer|invalid peer certificate",
        errno.EPROTO,
        "the certificate of {where} is not trusted. Name its CA's file in AWS_CA_BUNDLE",
    ),
    (r"507 Insufficient|QuotaExceeded|StorageFull", errno.ENOSPC, "{where} is full"),
    (r"TimedOut|timed out", errno.ETIMEDOUT, "{where} did not answer in time. Check the server and the network to it"),
    (
        r"error sending request|ConnectError|Connect,",
        errno.ECONNREFUSED,
        "{where} cannot be reached. Check AWS_ENDPOINT_URL and the server",
    ),
)


def translated(error: Exception, path: str) -> OSError:
    # Not the request's URL, in which a name could look like an error code.
    text = re.sub(r"https?://\S+", "", str(error)).replace(path.split("/", 3)[-1], "")
    for pattern, number, message in _KINDS:
        if re.search(pattern, text):
            return OSError(number, message.format(where=s3_settings.endpoint() or "AWS"), path)
    if isinstance(error, FileNotFoundError) or type(error).__name__ == "NotFoundError":
        return FileNotFoundError(errno.ENOENT, "there is no such object", path)
    hidden = filter(None, map(os.environ.get, s3_settings.KEYS))
    return OSError(errno.EIO, secrets.redact(str(error), hidden).partition("\n")[0][:400], path)


def is_past_the_end(error: Exception) -> bool:
    return bool(re.search(r"416 Range|InvalidRange|StartTooLarge", str(error)))
