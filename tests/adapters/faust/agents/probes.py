"""An app that uses the public names of Faust's Stream, Event and Message, and notes the results.

It runs under stock Faust and under the plugin, and the two must agree. A probe is Python source,
in which ``s``, ``e`` and ``m`` are the stream, event and message.
"""

PROBES = """
s.app is app, s.prefix, s.channel.topics, s.concurrency_index, s.events_total
s.active_partitions, s.combined, s.join_strategy, s.enable_acks, bool(s.outbox and s.outbox.qsize())
s.current_event is e, s.task_owner is not None, s.loop is asyncio.get_running_loop()
isinstance(s, faust.Stream), isinstance(s, faust.StreamT), sorted(s.info())
s.get_active_stream() is s, s.get_root_stream() is s, s.derive_topic("x", suffix="y").topics
s.shortlabel, "Stream" in s.label, s.logger.name, s.log.info("probe"), s.mundane_level
s.should_stop, s.started, s.state, s.crashed, s.crash_reason, s.supervisor, s.restart_count
s.abstract, s.shutdown_timeout, s.wait_for_shutdown, s.set_shutdown(), s.beacon.depth >= 0
await s.sleep(0.001), await s.maybe_start(), await s.on_merge(1)
await s.wait(give(1)), await s.wait_for_stopped(give(1)), (await s.wait_first(give(1))).results
(await s.wait_many([give(1)])).stopped, await times_out(s.wait_until_stopped())
await s.add_future(give(1)), s.tracebacks(), s.human_tracebacks()
(await anext(s.itertimer(0.001))) >= 0
s.add_context(closing(io.StringIO("text"))).read(), s.exit_stack.enter_context(nullcontext(2))
await s.add_async_context(nullcontext(1)), await s.async_exit_stack.aclose()
(await s.add_runtime_dependency(child := Service())).started, await s.remove_dependency(child)
await s.join_services([child := Service()]), child.state
isinstance(s.diag, s.Diag), await s.transition_with("flag", give(1))
await s.transitions_to("flag")(give)(s) is s, s.from_awaitable(None).state
s.task(give).fun is give, callable(s.timer(1)(give)), callable(s.crontab("* * * * *")(give))
s.on_init(), s.on_init_dependencies(), await s.on_first_start(), await s.on_start()
await s.on_started(), await s.on_restart(), await s.on_shutdown()
e.app is app, e.key, e.value, e.headers, e.message is m, e.acked, type(e).__name__
(await (await e.forward(app.topic(OUT)))).topic, (await (await e.send(OUT, value=1))).topic
m.topic, m.partition, m.offset, m.tp.topic, tuple(m.tp), m.timestamp, m.timestamp_type, m.checksum
m.key, m.value, list(m.headers), m.serialized_key_size, m.serialized_value_size
m.generation_id == app.consumer_generation_id, m.tracked, m.use_tracking, m.refcount, m.acked
m.time_in > 0, m.time_out, m.time_total, setattr(m, "span", 1), m.span
m.from_message(m, m.tp).offset, m.incref(), m.decref(), m.refcount
m.incref(), m.ack(app.consumer), m.acked, e.ack(), m.acked, m.on_final_ack(app.consumer)
await enter(e) is e, await s.ack(e)
""".strip().splitlines()

APP = """
import ast, asyncio, io, os
from contextlib import closing, nullcontext
import faust
from mode import Service
from tests.adapters.faust.agents.probes import PROBES
from tests.support.app import TOPIC, faust_ext, make_app, note

class MyEvent(faust.Event):
    pass

OUT, KIND = os.environ["OUT"], os.environ["KIND"]
app = make_app(Event=MyEvent)
define = app.agent if KIND == "stock" else faust_ext.install(app).agent

async def give(value):
    return value

async def enter(manager):
    async with manager as entered:
        return entered

async def times_out(waiting):
    return not (await asyncio.wait([asyncio.ensure_future(waiting)], timeout=0.01))[0]

@define(app.topic(TOPIC), concurrency=1)
async def probe(s):
    async with s:
        async for _ in s:
            e = s.current_event
            for source in PROBES:
                code = compile(source, "probe", "eval", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                try:
                    result = eval(code, {**globals(), "s": s, "e": e, "m": e.message})
                    result = await result if asyncio.iscoroutine(result) else result
                except Exception as error:
                    result = error
                note(KIND, source=source, result=repr(result), ok=not isinstance(result, Exception))
"""
