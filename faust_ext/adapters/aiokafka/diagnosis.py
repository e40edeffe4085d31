"""Opens one connection to one broker and, if that fails, finds out why.

aiokafka reports every cause as "Unable to bootstrap". And a broker that expects another security
protocol only hangs up, so it is then greeted in other ways. Those greetings carry no credentials.
"""

import asyncio
import contextlib
import enum
import socket
import ssl
from collections.abc import Mapping
from typing import NamedTuple

from aiokafka import errors
from aiokafka.conn import collect_hosts
from aiokafka.protocol.admin import SaslHandShakeRequest
from aiokafka.protocol.metadata import MetadataRequest

from faust_ext.adapters.aiokafka.connections import UNANSWERED, UNSUPPORTED, Connection

#: aiokafka's options for a connection: ``security_protocol``, ``ssl_context``, ``sasl_...``.
Options = Mapping[str, object]

# OpenSSL's results of a verification.
_OUT_OF_DATE = (9, 10)
_OTHER_NAME = (62, 64)
#: The most for a second greeting, which a broker that has just been silent is unlikely to answer.
_GREETING_SECONDS = 3.0


class Address(NamedTuple):
    """Where a broker listens."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Obstacle(enum.Enum):
    """What stands between a client and a broker."""

    UNKNOWN_HOST = enum.auto()
    REFUSED = enum.auto()
    NO_ROUTE = enum.auto()
    SILENT = enum.auto()
    NOT_KAFKA = enum.auto()
    TLS_NEEDED = enum.auto()
    TLS_NOT_OFFERED = enum.auto()
    TLS_FAILED = enum.auto()
    UNTRUSTED_CERTIFICATE = enum.auto()
    CERTIFICATE_OUT_OF_DATE = enum.auto()
    CERTIFICATE_FOR_OTHER_HOST = enum.auto()
    CLIENT_CERTIFICATE_REFUSED = enum.auto()
    SASL_NEEDED = enum.auto()
    SASL_NOT_OFFERED = enum.auto()
    MECHANISM_NOT_ENABLED = enum.auto()
    CREDENTIALS_INCOMPLETE = enum.auto()
    CREDENTIALS_REFUSED = enum.auto()
    CREDENTIALS_FAILED = enum.auto()


class Unreachable(Exception):
    """A broker cannot be used. ``detail`` never holds a password."""

    def __init__(self, address: Address, obstacle: Obstacle, detail: str = "") -> None:
        super().__init__(address, obstacle, detail)
        self.address = address
        self.obstacle = obstacle
        self.detail = detail


def bootstrap_addresses(options: Options) -> list[Address]:
    hosts = collect_hosts(options["bootstrap_servers"], randomize=False)
    return [Address(host, port) for host, port, _ in hosts]


async def open_connection(address: Address, options: Options, timeout: float) -> Connection:
    """A connection on which the broker has answered a request. Raises ``Unreachable``."""
    if "sasl_plain_username" in options:
        for part in ("username", "password"):
            if not options[f"sasl_plain_{part}"]:
                raise Unreachable(address, Obstacle.CREDENTIALS_INCOMPLETE, part)
    await _knock(address, timeout)
    connection = None
    try:
        connection = _new_connection(address, options, timeout)
        await asyncio.wait_for(connection.connect(), timeout)
        # A broker that wants SASL lets a client connect without, and hangs up at this request.
        await connection.send(MetadataRequest([]))
    except BaseException as error:
        if connection is not None:
            connection.close()
        if not isinstance(error, Exception):
            raise
        raise Unreachable(address, *await _explain(error, address, options, timeout)) from None
    return connection


def _new_connection(address: Address, options: Options, timeout: float) -> Connection:
    own = {name: value for name, value in options.items() if name != "bootstrap_servers"}
    return Connection(*address, request_timeout_ms=timeout * 1000, **own)


async def _knock(address: Address, timeout: float) -> None:
    """Try TCP alone. For a name with several addresses asyncio would blur the errors into one."""
    loop = asyncio.get_running_loop()
    try:
        found = await asyncio.wait_for(loop.getaddrinfo(*address, type=socket.SOCK_STREAM), timeout)
    except (OSError, UnicodeError, asyncio.TimeoutError):
        raise Unreachable(address, Obstacle.UNKNOWN_HOST) from None
    failures: list[Exception] = []
    for family, kind, protocol, _, place in found:
        try:
            with socket.socket(family, kind, protocol) as sock:
                sock.setblocking(False)
                await asyncio.wait_for(loop.sock_connect(sock, place), timeout)
        except (OSError, asyncio.TimeoutError) as error:
            failures.append(error)
        else:
            return
    if any(isinstance(error, ConnectionRefusedError) for error in failures):
        raise Unreachable(address, Obstacle.REFUSED)
    reasons = (error.strerror for error in failures if isinstance(error, OSError))
    reason = next(filter(None, reasons), f"no reply in {timeout:g} s")
    raise Unreachable(address, Obstacle.NO_ROUTE, reason)


async def _explain(
    error: Exception, address: Address, options: Options, timeout: float
) -> tuple[Obstacle, str]:
    seconds = min(timeout, _GREETING_SECONDS)
    if isinstance(error, ssl.SSLCertVerificationError):
        return _certificate_obstacle(error.verify_code), error.verify_message.rstrip(".")
    if isinstance(error, errors.SaslAuthenticationFailed):
        return Obstacle.CREDENTIALS_REFUSED, _identity(options)
    if isinstance(error, errors.IllegalSaslStateError):
        return Obstacle.SASL_NOT_OFFERED, ""
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        enabled = await _mechanisms(address, options, seconds) or "others"
        return Obstacle.MECHANISM_NOT_ENABLED, f"{enabled}, not {options['sasl_mechanism']}"
    if not isinstance(error, UNANSWERED):
        # From a token provider or Kerberos, whose text could hold a secret.
        return Obstacle.CREDENTIALS_FAILED, type(error).__name__
    if (mismatch := await _other_protocol(address, options, seconds)) is not None:
        return mismatch
    for cause in (error, error.__cause__):
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
            reason = str(cause.reason)
            if "ALERT" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason):
                return Obstacle.CLIENT_CERTIFICATE_REFUSED, ""
            return Obstacle.TLS_FAILED, reason
    if isinstance(error, asyncio.TimeoutError):
        return Obstacle.SILENT, f"{timeout:g} s"
    if _uses_tls(options) and await _speaks_tls(address, seconds):
        # Under TLS 1.3 a client's certificate is judged after the handshake, and the alert that
        # says so can be lost when the broker closes the connection.
        return Obstacle.CLIENT_CERTIFICATE_REFUSED, ""
    return Obstacle.NOT_KAFKA, ""


def _certificate_obstacle(code: int) -> Obstacle:
    if code in _OTHER_NAME:
        return Obstacle.CERTIFICATE_FOR_OTHER_HOST
    if code in _OUT_OF_DATE:
        return Obstacle.CERTIFICATE_OUT_OF_DATE
    return Obstacle.UNTRUSTED_CERTIFICATE


def _identity(options: Options) -> str:
    user, mechanism = options.get("sasl_plain_username"), options.get("sasl_mechanism")
    return f"{mechanism} password of {user!r}" if user else f"app's {mechanism} credentials"


def _uses_tls(options: Options) -> bool:
    return str(options.get("security_protocol")).endswith("SSL")


async def _other_protocol(
    address: Address, options: Options, timeout: float
) -> tuple[Obstacle, str] | None:
    """Whether the broker answers to another security protocol than the app's."""

    async def sasl() -> tuple[Obstacle, str] | None:
        if "sasl_mechanism" in options:
            return None
        enabled = await _mechanisms(address, options, timeout)
        return (Obstacle.SASL_NEEDED, enabled) if enabled else None

    async def tls() -> tuple[Obstacle, str] | None:
        if not _uses_tls(options):
            return (Obstacle.TLS_NEEDED, "") if await _speaks_tls(address, timeout) else None
        plain = await _mechanisms(address, {}, timeout)
        return None if plain is None else (Obstacle.TLS_NOT_OFFERED, "")

    # Both at once, since a silent broker lets each of them time out.
    needs_sasl, differs_in_tls = await asyncio.gather(sasl(), tls())
    return needs_sasl or differs_in_tls


async def _mechanisms(address: Address, options: Options, timeout: float) -> str | None:
    """The SASL mechanisms that the broker offers, if any. None if it does not answer as Kafka."""
    tls = {"security_protocol": "SSL", "ssl_context": options.get("ssl_context")}
    connection = _new_connection(address, tls if _uses_tls(options) else {}, timeout)
    enabled = None
    try:
        with contextlib.suppress(*UNANSWERED, *UNSUPPORTED):
            await asyncio.wait_for(connection.connect(), timeout)
            enabled = ""
            reply = await connection.send(SaslHandShakeRequest("NONE"))
            enabled = ", ".join(sorted(reply.enabled_mechanisms))
    finally:
        connection.close()
    return enabled


async def _speaks_tls(address: Address, timeout: float) -> bool:
    """With a context that trusts nobody, a handshake gets as far as the server's certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(*address, ssl=context), timeout)
    except (OSError, asyncio.TimeoutError) as error:
        return isinstance(error, ssl.SSLCertVerificationError)
    writer.close()
    return True
