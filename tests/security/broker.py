"""Apache Kafka with SCRAM over TLS, which allows nothing that no ACL allows."""

import contextlib
import ssl
from typing import NamedTuple

import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography.hazmat.primitives import serialization

from tests.support.client import TIMEOUT, KafkaClient
from tests.support.net import free_port
from tests.support.proxy import proxied_kafka
from tests.support.wait import wait_until

PASSWORD = "correct-horse-battery"
USERS = ("worker", "operator")
#: ASTRAY advertises an address at which nothing listens.
PROTOCOLS = {"SCRAM": "SASL_SSL", "MUTUAL": "SSL", "ASTRAY": "PLAINTEXT"}

_RESOURCES = {
    "Topic": ResourceType.TOPIC,
    "Group": ResourceType.GROUP,
    "TransactionalId": ResourceType.TRANSACTIONAL_ID,
}


class Right(NamedTuple):
    """As docs/reference/rights.md writes it: a name that ends in a star is a prefix."""

    resource: str
    name: str
    operation: str

    def binding(self, user):
        pattern = "PREFIXED" if self.name.endswith("*") else "LITERAL"
        return AclBinding(
            _RESOURCES[self.resource],
            self.name.removesuffix("*"),
            ResourcePatternType[pattern],
            f"User:{user}",
            "*",
            AclOperation[self.operation.replace("Configs", "_Configs").upper()],
            AclPermissionType.ALLOW,
        )


class SecuredKafka:
    """`client` is the test's own. It comes in by `proxy`, in plain text, and may do anything."""

    def __init__(self, directory):
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in PROTOCOLS}
        self.nowhere = f"127.0.0.1:{free_port()}"
        self.authority = trustme.CA()
        self.ca_file = directory / "ca.pem"
        self.authority.cert_pem.write_to_path(self.ca_file)
        self._key_file = directory / "broker.pem"
        self._key_file.write_bytes(_for_java(self.authority.issue_cert("127.0.0.1")))
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        with self._stack as stack:
            self.proxy = stack.enter_context(proxied_kafka(self._settings()))
            self.client = stack.enter_context(KafkaClient(self.proxy.address))
            self._add_users()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def _settings(self):
        def listed(values, separator):
            return ",".join(f"{name}{separator}{value}" for name, value in values.items())

        return {
            "+listeners": listed(self.addresses, "://"),
            "+advertised.listeners": listed({**self.addresses, "ASTRAY": self.nowhere}, "://"),
            "+listener.security.protocol.map": listed(PROTOCOLS, ":"),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._key_file,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.scram.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }

    def _add_users(self):
        admin, info = self.client.admin, ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        users = [UserScramCredentialUpsertion(user, info, PASSWORD.encode()) for user in USERS]
        for answer in admin.alter_user_scram_credentials(users).values():
            answer.result(TIMEOUT)
        wait_until(
            lambda: len(admin.describe_user_scram_credentials().result(TIMEOUT)) == len(USERS)
        )

    def trusting(self):
        return ssl.create_default_context(cafile=self.ca_file)

    def allow(self, user, rights):
        """Leave the user with exactly these rights."""
        admin, wanted = self.client.admin, {right.binding(user) for right in rights}
        anything = ResourceType.ANY, None, ResourcePatternType.ANY
        own = AclBindingFilter(
            *anything, f"User:{user}", None, AclOperation.ANY, AclPermissionType.ANY
        )

        def held():
            return set(admin.describe_acls(own).result(TIMEOUT))

        before, answers = held(), []
        if surplus := before - wanted:
            answers += admin.delete_acls([_filter_for(each) for each in surplus]).values()
        if lacking := wanted - before:
            answers += admin.create_acls(list(lacking)).values()
        for answer in answers:
            answer.result(TIMEOUT)
        wait_until(lambda: held() == wanted, TIMEOUT, f"the ACLs of {user}", interval=0.01)


def _filter_for(acl):
    resource = acl.restype, acl.name, acl.resource_pattern_type
    return AclBindingFilter(*resource, acl.principal, acl.host, acl.operation, acl.permission_type)


def _for_java(certificate):
    """Kafka reads a key only as PKCS #8."""
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    chain = b"".join(each.bytes() for each in certificate.cert_chain_pems)
    return key.private_bytes(*form, serialization.NoEncryption()) + chain
