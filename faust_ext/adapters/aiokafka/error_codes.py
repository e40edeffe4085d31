"""Kafka's error codes that are tested for by number, and the name of any code."""

from aiokafka import errors

UNKNOWN_TOPIC = 3
TOPIC_FORBIDDEN = 29
GROUP_FORBIDDEN = 30
BAD_TRANSACTION_TIMEOUT = 50
TRANSACTIONAL_ID_FORBIDDEN = 53
NOT_ATTEMPTED = 55
FENCED_INSTANCE = 82
THROTTLED = 89

#: What aiokafka raises for ``TOPIC_FORBIDDEN`` and ``GROUP_FORBIDDEN``.
FORBIDDEN = (errors.TopicAuthorizationFailedError, errors.GroupAuthorizationFailedError)

_UNKNOWN_TO_AIOKAFKA = {87: "INVALID_RECORD", THROTTLED: "THROTTLING_QUOTA_EXCEEDED"}


def error_name(code: int) -> str:
    if code in errors.kafka_errors:
        return str(errors.kafka_errors[code].message)
    return _UNKNOWN_TO_AIOKAFKA.get(code, f"error {code}")
