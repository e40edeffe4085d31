"""What an operator can do about an error from Kafka, or about a broker that cannot be used."""

from aiokafka import errors

from faust_ext.adapters.aiokafka.diagnosis import Obstacle, Unreachable

_OBSTACLES = {
    Obstacle.UNKNOWN_HOST: (
        "The host name of {address} does not resolve.",
        "Check its spelling, and this machine's DNS.",
    ),
    Obstacle.REFUSED: (
        "{address} refused the connection.",
        "Check the broker's address and port, and that it runs.",
    ),
    Obstacle.NO_ROUTE: (
        "No connection to {address} could be made: {detail}.",
        "Check the routes, firewalls and security groups on the way.",
    ),
    Obstacle.SILENT: (
        "{address} took the connection, and gave no answer in {detail}.",
        "Check that the port is Kafka's, and that the broker is not frozen or overloaded.",
    ),
    Obstacle.NOT_KAFKA: (
        "{address} hung up, and answers neither as Kafka nor with TLS.",
        "Check that the port is Kafka's, and look for the cause in the broker's log.",
    ),
    Obstacle.TLS_NEEDED: (
        "{address} expects TLS, and the app connects without.",
        "Give broker_credentials an SSL context, or use the broker's plain port.",
    ),
    Obstacle.TLS_NOT_OFFERED: (
        "The app connects with TLS, and {address} speaks plain text.",
        "Use the broker's TLS port, or take the SSL context out of the app's settings.",
    ),
    Obstacle.TLS_FAILED: (
        "The TLS handshake with {address} failed: {detail}.",
        "Check that the port is Kafka's, and that both sides share a TLS version and a cipher.",
    ),
    Obstacle.UNTRUSTED_CERTIFICATE: (
        "The certificate of {address} is not trusted: {detail}.",
        "Give the app's SSL context the authority that signed it: "
        "ssl.create_default_context(cafile=...).",
    ),
    Obstacle.CERTIFICATE_OUT_OF_DATE: (
        "The certificate of {address} is not valid now: {detail}.",
        "Renew it, or correct this machine's clock.",
    ),
    Obstacle.CERTIFICATE_FOR_OTHER_HOST: (
        "The certificate of {address} is for another host name.",
        "Connect by a name that the certificate lists, or add this one to it.",
    ),
    Obstacle.CLIENT_CERTIFICATE_REFUSED: (
        "{address} broke off TLS, and seems to want a client certificate that it trusts.",
        "Load one into the app's SSL context with load_cert_chain(), and see the broker's log.",
    ),
    Obstacle.SASL_NEEDED: (
        "{address} expects a SASL login, and the app has none.",
        "Set broker_credentials, with one of these mechanisms: {detail}.",
    ),
    Obstacle.SASL_NOT_OFFERED: (
        "The app logs in with SASL, and {address} takes no login.",
        "Use the broker's SASL port, or take the login out of broker_credentials.",
    ),
    Obstacle.MECHANISM_NOT_ENABLED: (
        "{address} has the SASL mechanisms {detail}.",
        "Change mechanism= in broker_credentials, or the broker's sasl.enabled.mechanisms.",
    ),
    Obstacle.CREDENTIALS_INCOMPLETE: (
        "broker_credentials has no {detail}.",
        "If it comes from an environment variable, check that this is set.",
    ),
    Obstacle.CREDENTIALS_REFUSED: (
        "{address} refused the {detail}.",
        "Check broker_credentials, and that the cluster has that user for that mechanism.",
    ),
    Obstacle.CREDENTIALS_FAILED: (
        "The app's login to {address} raised {detail}.",
        "Check the token provider or the Kerberos set-up of broker_credentials.",
    ),
}


def describe_unreachable(failure: Unreachable) -> str:
    """The cause and the remedy."""
    text = " ".join(_OBSTACLES[failure.obstacle])
    return text.format(address=failure.address, detail=failure.detail)


def describe_advertised(node: int, failure: Unreachable) -> str:
    """The same, for an address that the cluster gave and the user did not."""
    return (
        f"The cluster advertises broker {node} as {failure.address}, which cannot be used from "
        f"here. {describe_unreachable(failure)} If that address is wrong, correct the broker's "
        "advertised.listeners."
    )


def describe_hidden(topic: str) -> str:
    return (
        f"These credentials have no right on the topic {topic!r}. Add the ACLs that "
        "docs/reference/rights.md lists for this command."
    )


def remedy_for(error: Exception) -> str:
    name = type(error).__name__
    if "Authorization" in name:
        return (
            "Check the rights that the app's credentials have: docs/reference/rights.md lists them."
        )
    if "Authentication" in name or "Sasl" in name:
        return "Check the app's credentials."
    if isinstance(error, errors.KafkaConnectionError):
        # A broker also hangs up on a client that uses the wrong security protocol.
        return "Check the broker's address, that it runs, and the app's security settings."
    if isinstance(error, errors.UnknownError | errors.CorruptRecordException):
        # aiokafka has no class for Kafka's INVALID_RECORD, and reports it as unknown.
        return "See the broker's log. For one, a compacted topic takes no record without a key."
    if getattr(error, "retriable", False) or "Timeout" in name:
        return "Check the health of the cluster and of the topic, and try again."
    return "Look for the cause in the topic's settings and the broker's log."
