"""Both sinks take a ``timedelta`` wherever they take seconds."""

from datetime import timedelta

from tests.sinks.firehose.rig import Host
from tests.support.wait import in_loop


@in_loop
async def test_seconds_may_be_given_as_a_timedelta(double):
    times = dict.fromkeys(["linger", "call_timeout", "refusal_timeout"], timedelta(seconds=30))
    with Host(double.endpoint_url) as host:
        sink = host.sink(**times)
        await sink.put(1)
        await sink.flush()
    assert (sink.linger, double.events()) == (30, [1])
