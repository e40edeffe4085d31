"""Reasons for degraded health that concern the partitions that this worker owns."""

import time
from collections.abc import Iterator

from faust_ext.runtime import Runtime
from faust_ext.transport.consumer import Consumer


def partition_troubles(runtime: Runtime, consumer: Consumer, slow: float) -> Iterator[str]:
    conf = runtime.app.conf
    for partition in consumer.ownership.partitions.values():
        age = time.time() - (partition.oldest_timestamp or time.time())
        if age > conf.ext_max_record_age:
            yield (
                f"the oldest unfinished record of {partition.tp.topic}[{partition.tp.partition}] "
                f"is {age:.0f} s old, and Kafka's retention could delete it"
            )
            break
