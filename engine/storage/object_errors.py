"""obstore's errors as OSError, each kind with a message of its own."""

import errno
import re

from feedbench.engine.storage.object_backend import Route
from feedbench.engine.system import secrets

# The errors after which the same request may yet succeed.
PASSING = (errno.EBUSY, errno.EAGAIN, errno.ETIMEDOUT, errno.ECONNREFUSED, errno.ECONNRESET)
# The first that fits counts.
_KINDS = (
    (r"PreconditionFailed|ConditionalRequestConflict|already exists", errno.EEXIST, "it is there already"),
    (r"NotImplemented|501 Not", errno.ENOSYS, "{where} does not have this kind of request"),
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
        r"CaUsedAsEndEntity",
        errno.EPROTO,
        "the certificate of {where} is marked CA:TRUE, as `openssl req -x509` makes them, and so cannot be verified "
        "as a server's. Make it again with `-addext basicConstraints=CA:FALSE`, or pass --no-verify-ssl",
    ),
    (
        r"NotValidForName|not valid for name",
        errno.EPROTO,
        "the certificate of {where} is for another name. Use the name in its subjectAltName, or pass --no-verify-ssl",
    ),
    (
        r"InvalidCertificate|UnknownIssuer|invalid peer certificate",
        errno.EPROTO,
        "the certificate of {where} is not trusted. Name its CA's file in AWS_CA_BUNDLE, or pass --no-verify-ssl",
    ),
    (r"InvalidContentType", errno.EPROTO, "{where} does not speak TLS. Write its URL with http://"),
    (r"TunnelUnsuccessful|ProxyAuth", errno.EPROTO, "the proxy refuses to connect to {where}. Check https_proxy"),
    (r"507 Insufficient|QuotaExceeded|StorageFull", errno.ENOSPC, "{where} is full"),
    (r"TimedOut|timed out", errno.ETIMEDOUT, "{where} did not answer in time. Check the server and the network to it"),
    (
        r"50[024] (?:Internal|Bad G|Gateway)|408 Request|RequestTimeout|InternalError",
        errno.EAGAIN,
        "{where} answers with a server error, and went on through every retry. Look at the server's log",
    ),
    (
        r"IncompleteMessage|IncompleteBody|UnexpectedEof|ConnectionReset|BrokenPipe|ChannelClosed|Canceled",
        errno.ECONNRESET,
        "{where} breaks off its connections. Check the server, and any load balancer before it",
    ),
    (
        r"error sending request|ConnectError|Connect,",
        errno.ECONNREFUSED,
        "{where} cannot be reached. Check the endpoint's URL, the server, and any http_proxy or https_proxy",
    ),
)


def translated(error: Exception, path: str, route: Route) -> OSError:
    # Not the request's URL, in which a name could look like an error code.
    text = re.sub(r"https?://\S+", "", str(error)).replace(path.split("/", 3)[-1], "")
    for pattern, number, message in (*route.errors, *_KINDS):
        if re.search(pattern, text):
            return OSError(number, message.format(where=route.name), path)
    if isinstance(error, FileNotFoundError) or type(error).__name__ == "NotFoundError":
        return FileNotFoundError(errno.ENOENT, "there is no such object", path)
    hidden = list(filter(None, route.keys))
    return OSError(errno.EIO, secrets.redact(str(error), hidden).partition("\n")[0][:400], path)


def is_past_the_end(error: Exception) -> bool:
    return bool(re.search(r"416 Range|InvalidRange|StartTooLarge", str(error)))
