"""What a failed Firehose call means, and what the operator can do about it."""

import enum
import errno
import re
import ssl
import traceback
from collections.abc import Iterator
from dataclasses import dataclass

from botocore import exceptions as boto


class MalformedReply(Exception):
    """An HTTP 200 that does not say what became of each record."""


class Verdict(enum.Enum):
    """What the sink does about a failed call."""

    RETRY = enum.auto()
    THROTTLED = enum.auto()
    #: A refusal that may pass, such as an expired token, or a fault that another host may not
    #: have: retried for a bounded time.
    REFUSED = enum.auto()
    FATAL = enum.auto()


@dataclass(frozen=True)
class Failure:
    """A failed call as diagnosed: what to do, and what to tell the operator."""

    verdict: Verdict
    #: Short, and free of keys and values: fit for health.
    cause: str
    remedy: str = ""


THROTTLING_CODES = frozenset(
    {
        "ServiceUnavailableException",
        "ThrottlingException",
        "Throttling",
        "LimitExceededException",
        "TooManyRequestsException",
        "RequestLimitExceeded",
    }
)

_CHECK_CREDENTIALS = "Check the worker's AWS credentials and that they belong to this account."
_RENEW_CREDENTIALS = "Give the worker credentials that renew themselves, such as an IAM role."
_GRANT = "Allow firehose:PutRecordBatch on this stream in the worker's IAM policy."
_FATAL_CODES = {
    "ResourceNotFoundException": "Create the stream, or correct its name, region or account.",
    "AccessDeniedException": _GRANT,
    "UnrecognizedClientException": _CHECK_CREDENTIALS,
    "InvalidArgumentException": "Check that the stream is active and its source is Direct PUT.",
    "InvalidSourceException": "Use a stream whose source is Direct PUT.",
    "InvalidKMSResourceException": "Enable the stream's KMS key and let the worker use it.",
    "ValidationException": "Check the stream's name, and that the endpoint is Firehose's.",
}
_REFUSAL_CODES = {
    "ExpiredTokenException": _RENEW_CREDENTIALS,
    "ExpiredToken": _RENEW_CREDENTIALS,
    "InvalidSignatureException": "Check the secret key and the machine's clock.",
    "RequestExpired": "Check the machine's clock.",
}
_PROVIDE_CREDENTIALS = (
    "Give the worker an IAM role, set AWS_PROFILE or both AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY, or pass session=."
)
_CHECK_SOURCE = (
    "Check where the worker's AWS credentials come from: its role, profile or credential_process."
)
_CHECK_TLS = "Check this host's CA bundle (AWS_CA_BUNDLE), its clock, and the endpoint's address."
_CHECK_PROXY = "Check this host's HTTPS_PROXY, HTTP_PROXY and NO_PROXY."

#: TLS reports a connection that the other side dropped as one of these.
_DROPPED = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError, ConnectionError)
#: A proxy that works, and cannot reach Firehose either.
_GATEWAY_OUTAGE = re.compile(r"Tunnel connection failed: 5\d\d")
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_UNREACHABLE = (
    boto.ConnectionError,
    boto.HTTPClientError,
    boto.IncompleteReadError,
    ConnectionError,
    TimeoutError,
)


def printable_code(code: object) -> str:
    """An error code from the network, made safe for logs and pages."""
    return re.sub(r"[^\w.-]", "?", str(code)[:64], flags=re.ASCII)


def diagnose(error: BaseException) -> Failure:
    kind = type(error).__name__
    if (failure := _diagnose_host(error)) is not None:
        return failure
    if _raised_in(error, "botocore.credentials", "botocore.tokens"):
        return _diagnose_credentials(error)
    if isinstance(error, boto.ClientError):
        return _diagnose_reply(error)
    # botocore meets JSON of the wrong shape with a bare AttributeError or TypeError.
    if isinstance(error, MalformedReply) or _raised_in(error, "botocore.parsers"):
        return Failure(Verdict.RETRY, "a malformed reply")
    if isinstance(error, _UNREACHABLE):
        return Failure(Verdict.RETRY, kind)
    if isinstance(error, boto.NoRegionError):
        remedy = "Pass region_name= or set AWS_DEFAULT_REGION."
        return Failure(Verdict.FATAL, "no AWS region is set", remedy)
    if isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
        return Failure(Verdict.FATAL, "no AWS credentials were found", _PROVIDE_CREDENTIALS)
    if isinstance(error, boto.CredentialRetrievalError | boto.TokenRetrievalError):
        return Failure(Verdict.REFUSED, kind, _CHECK_CREDENTIALS)
    if isinstance(error, boto.BotoCoreError):
        return Failure(Verdict.FATAL, kind, "Check the worker's AWS configuration.")
    remedy = "Check any client=, session= or executor= given to the sink, or report a bug."
    return Failure(Verdict.FATAL, f"an unexpected {kind}", remedy)


def _diagnose_host(error: BaseException) -> Failure | None:
    """A failure to connect that is this host's own, so that another worker may do better."""
    causes = list(_causes(error))
    if isinstance(error, boto.SSLError):
        if any(isinstance(cause, _DROPPED) for cause in causes):
            return None
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
            return Failure(Verdict.REFUSED, "TLS verification failed (SSLError)", _CHECK_TLS)
        return Failure(Verdict.REFUSED, "TLS could not be set up (SSLError)", _CHECK_TLS)
    if isinstance(error, boto.ProxyConnectionError):
        if any(_GATEWAY_OUTAGE.search(str(cause)) for cause in causes):
            return None
        return Failure(Verdict.REFUSED, "the proxy failed (ProxyConnectionError)", _CHECK_PROXY)
    for cause in causes:
        if isinstance(cause, OSError) and cause.errno in _EXHAUSTED:
            remedy = "Raise the worker's limit on open files or memory, or find what leaks them."
            return Failure(
                Verdict.REFUSED, f"this host gave {errno.errorcode[cause.errno]}", remedy
            )
    # urllib3 rejects an address that it cannot use, such as a proxy's, with a ValueError.
    if type(error) is boto.HTTPClientError and isinstance(error.kwargs.get("error"), ValueError):
        return Failure(Verdict.REFUSED, "a proxy's address is not usable", _CHECK_PROXY)
    return None


def _diagnose_credentials(error: BaseException) -> Failure:
    """boto3's credential chain runs programs and calls services, so it can raise anything."""
    if isinstance(error, boto.PartialCredentialsError) and error.kwargs["provider"] == "env":
        return Failure(Verdict.FATAL, "no AWS credentials were found", _PROVIDE_CREDENTIALS)
    cause, outage = type(error).__name__, isinstance(error, _UNREACHABLE)
    if isinstance(error, boto.ClientError):
        reply = _diagnose_reply(error)
        cause, outage = reply.cause, reply.verdict in (Verdict.RETRY, Verdict.THROTTLED)
    # While a service such as STS is down every worker fails alike, so stopping would not help.
    verdict = Verdict.RETRY if outage else Verdict.REFUSED
    return Failure(verdict, f"AWS credentials could not be loaded ({cause})", _CHECK_SOURCE)


def _diagnose_reply(error: boto.ClientError) -> Failure:
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    code = printable_code(error.response.get("Error", {}).get("Code") or f"HTTP-{status}")
    if code in THROTTLING_CODES or status == 429:
        return Failure(Verdict.THROTTLED, code)
    if code in _FATAL_CODES:
        return Failure(Verdict.FATAL, code, _FATAL_CODES[code])
    if status >= 500 or status == 408:
        return Failure(Verdict.RETRY, code)
    remedy = _REFUSAL_CODES.get(code, "Check the credentials, the endpoint and any proxy.")
    return Failure(Verdict.REFUSED, code, remedy)


def _causes(error: BaseException) -> Iterator[BaseException]:
    """botocore and urllib3 each wrap the error of the layer below."""
    found = [error]
    for each in found:
        yield each
        for inner in (each.__cause__, each.__context__, *each.args):
            if isinstance(inner, BaseException) and inner not in found:
                found.append(inner)


def _raised_in(error: BaseException, *modules: str) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__") in modules for frame, _ in frames)
