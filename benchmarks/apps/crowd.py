"""An empty body, but one record in `every` fails for as long as the job says that it is `stuck`."""

from benchmarks.apps.base import agent, app, topic
from benchmarks.apps.meter import JOB, Stopwatch, footprint, report

EVERY, STUCK = JOB["every"], JOB["stuck"]
#: A byte for each record that can be stuck, which is set once it has been tried.
tried = bytearray(JOB["size"] // EVERY)
watch = Stopwatch(stop_by_itself="records" in JOB)


@agent(topic)
async def work(stream):
    tick = watch.tick
    async for value in stream:
        place, rest = divmod(value["n"], EVERY)
        if rest:
            tick(value["n"])
        else:
            tried[place] = 1
            if STUCK:
                raise ValueError("this key is stuck")


@app.timer(0.5)
async def count():
    report("counts", healthy=watch.count, untried=tried.count(0), **footprint())
