"""The ceiling for any Python consumer: confluent-kafka's `consume` and msgspec, in one loop."""

import msgspec
from confluent_kafka import Consumer

from benchmarks.apps.delays import note_delay
from benchmarks.apps.meter import JOB, Stopwatch


def main():
    body = note_delay if JOB.get("caught_up") else Stopwatch().tick_in_order
    # `consume` waits until it has as many records as it was asked for.
    most = 1 if JOB.get("caught_up") else 1000
    decode = msgspec.json.Decoder().decode
    consumer = Consumer(
        {
            "bootstrap.servers": JOB["broker"],
            "group.id": JOB["group"],
            "auto.offset.reset": "earliest",
            # By default it rests for a second whenever its queue has filled.
            "fetch.queue.backoff.ms": 10,
        }
    )
    consumer.subscribe([JOB["topic"]])
    while True:
        for record in consumer.consume(most, timeout=1):
            body(decode(record.value()))


if __name__ == "__main__":
    main()
