"""What ``ext check`` finds, in the shape that ``--json`` prints."""

from typing import Literal, TypedDict


class Finding(TypedDict):
    """An error means that a deploy would not work. The message has the cause and the remedy."""

    level: Literal["error", "warning"]
    message: str


class BrokerRow(TypedDict):
    """A broker that the cluster advertises."""

    id: int
    address: str
    reachable: bool


class TopicRow(TypedDict):
    """A topic that the app uses. What Kafka does not tell is None."""

    name: str
    roles: list[str]
    #: "hidden" if the app may not describe it, and "new" if a worker would create it.
    state: Literal["exists", "new", "missing", "hidden", "unknown"]
    partitions: int | None
    replicas: int | None
    min_insync_replicas: int | None
    cleanup_policy: str | None
    retention_ms: int | None


class Acl(TypedDict):
    """One operation on one resource."""

    resource: Literal["Topic", "Group", "TransactionalId"]
    name: str
    pattern: Literal["literal", "prefixed"]
    operation: str
    #: False if workers can do without it, or if it is not certain that they use it.
    required: bool
    #: None if Kafka does not tell.
    granted: bool | None


class IamAction(TypedDict):
    """One action on one resource of AWS. It is listed, and never tried."""

    action: str
    resource: str


class CheckResult(TypedDict):
    """What ``ext check --json`` prints."""

    ok: bool
    app: str
    #: The security protocol, with any mechanism and user name.
    login: str
    brokers: list[BrokerRow]
    topics: list[TopicRow]
    acls: list[Acl]
    iam: list[IamAction]
    findings: list[Finding]
    #: What could keep a deploy from working, and could not be found out.
    not_checked: list[str]


def finding(message: str, *, fatal: bool) -> Finding:
    return {"level": "error" if fatal else "warning", "message": message}
