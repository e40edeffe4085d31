"""A stopping worker's last dealings with its group, which end in time even if Kafka is away."""

import asyncio
import logging
import time

from aiokafka.errors import KafkaError

from faust_ext.adapters.faust.consumer import Consumer

log = logging.getLogger("faust_ext.transport.departure")

_LEAVE_SECONDS = 3.0
# Parts of ``ext_surrender_timeout``: how long Kafka is waited for after the drain's own time, and
# what each of up to three requests gets after that. At one half, the watchdog surrenders.
_WAIT_SHARE, _LAST_TRY_SHARE = 1 / 3, 1 / 30


async def drain_and_leave(consumer: Consumer, latest_exit: float) -> bool:
    """Drain and leave the group, and say whether Kafka answered."""
    timeout, spare = consumer.app.conf.ext_drain_timeout, consumer.app.conf.ext_surrender_timeout
    # The watchdog counts from the signal, which a busy loop hears late.
    wait_until = min(time.monotonic() + timeout, latest_exit - spare) + spare * _WAIT_SHARE
    last_try = spare * _LAST_TRY_SHARE
    with consumer.committer.shorter_timeout(last_try, after=wait_until - time.monotonic()):
        await consumer.drain.run(consumer.assignments.assigned, timeout)
    # The others can take over now, instead of after all of Faust's services have stopped.
    seconds = min(_LEAVE_SECONDS, max(last_try, wait_until - time.monotonic()))
    if await _leave(consumer, seconds) and not consumer.committer.failing:
        return True
    log.warning(
        "Kafka did not answer while the worker stopped. Records that are not committed will run "
        "again, and its partitions may move only after broker_session_timeout."
    )
    return False


async def _leave(consumer: Consumer, seconds: float) -> bool:
    try:
        leaving = asyncio.wrap_future(consumer.group.leave(even_if_static=False))
        left = await asyncio.wait_for(leaving, seconds)
    except (KafkaError, asyncio.TimeoutError, RuntimeError):
        return False
    return left or consumer.app.conf.consumer_group_instance_id is not None
