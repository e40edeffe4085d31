"""An empty body whose key -1 fails while the job says that it is `stuck`, and is timed if not."""

from benchmarks.apps.base import agent, app, topic
from benchmarks.apps.meter import JOB, Stopwatch

__all__ = ["app"]

tick = Stopwatch().tick


@agent(topic)
async def work(stream):
    stuck = JOB["stuck"]
    async for value in stream:
        if value["k"] < 0 and stuck:
            raise ValueError("this key is stuck")
        if value["k"] < 0 or stuck:
            tick(value["n"])
