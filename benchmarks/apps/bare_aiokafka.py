"""aiokafka's `getmany` and `json.loads`, with no framework."""

import asyncio
import json

import aiokafka

from benchmarks.apps.delays import note_delay
from benchmarks.apps.meter import JOB, Stopwatch


async def main():
    body = note_delay if JOB.get("caught_up") else Stopwatch().tick_in_order
    async with aiokafka.AIOKafkaConsumer(
        JOB["topic"],
        bootstrap_servers=JOB["broker"],
        group_id=JOB["group"],
        auto_offset_reset="earliest",
    ) as consumer:
        while True:
            for records in (await consumer.getmany(timeout_ms=1000)).values():
                for record in records:
                    body(json.loads(record.value))


if __name__ == "__main__":
    asyncio.run(main())
