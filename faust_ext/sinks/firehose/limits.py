"""What Amazon Data Firehose allows and bills."""

MAX_CALL_RECORDS = 500
#: AWS writes both "4 MB" and "4 MiB"; this is the smaller.
MAX_CALL_BYTES = 4_000_000
MAX_RECORD_BYTES = 1_024_000
#: Firehose takes a record that holds more events, but no longer splits it.
MAX_PACKED_EVENTS = 500
BILLING_STEP = 5_120
STREAM_NAME = r"[a-zA-Z0-9_.-]{1,64}"


def billed_size(size: int) -> int:
    """The bytes that a record of ``size`` bytes is billed as."""
    return -(-size // BILLING_STEP) * BILLING_STEP
