"""The names in a sink's ``stats()``, each with its meaning.

A "record" here is one value given to the sink, also where ``pack=True`` joins several.
A ``BatchSink`` counts no bytes.
"""

#: These only ever rise.
COUNTERS = {
    "accepted_records": "Values that the destination accepted.",
    "retried_records": "Values set to be sent again, once for each time.",
    "throttled_records": "Those of the retried values that were throttled.",
    "rejected_records": "Values that can never be delivered.",
    "sent_bytes": "Bytes sent to Firehose, before base64, repeats included.",
    "billed_bytes": "Bytes that Firehose accepted, each record rounded up to 5,120.",
    "calls": "Calls that have ended.",
    "failed_calls": "Calls that failed as a whole.",
    "call_seconds": "Time in calls, the wait for a thread included.",
}

#: These rise and fall.
GAUGES = {
    "buffered_records": "Values not accepted yet, those in flight included.",
    "buffered_bytes": "The bytes of those values.",
    "calls_in_flight": "Calls under way.",
    "paced_bytes_per_second": "The limit that throttling has led to; 0 when there is none.",
}


class Counters:
    """The values of ``COUNTERS`` for one sink. They carry over when its app restarts."""

    def __init__(self) -> None:
        self.values: dict[str, float] = dict.fromkeys(COUNTERS, 0)

    def add(self, name: str, amount: float) -> None:
        self.values[name] += amount
