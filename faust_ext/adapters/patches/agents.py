"""Patches of Faust's agents, streams and messages."""

from faust_ext.adapters.patches.patch import Kind, Patch

PATCHES = (
    Patch(
        "adapters.faust.agents.agent",
        Kind.OVERRIDDEN,
        "faust:Agent",
        "test_context",
        "Faust's would make a plain agent of an @ext.agent.",
    ),
    Patch(
        "adapters.faust.agents.staged_agent",
        Kind.OVERRIDDEN,
        "faust:Agent",
        "on_start on_stop add_sink",
        "An @ext.agent runs our stages in place of Faust's actors.",
    ),
    Patch(
        "adapters.faust.agents.channels",
        Kind.REPLACED,
        "mode.utils.queues:FlowControlQueue",
        "put",
        "What a record sends to an @ext.agent's in-memory channel must keep it uncommitted.",
    ),
    Patch(
        "adapters.faust.agents.under_test",
        Kind.OVERRIDDEN,
        "faust:Agent",
        "on_start on_stop",
        "Under test, the agent follows the test's event loop and closes the producer that it "
        "opened.",
    ),
    Patch(
        "adapters.faust.agent_base",
        Kind.WRITTEN,
        "faust:App",
        "agents",
        "Registers an @ext.agent as app.agent() would, which cannot make one of our class.",
        relies_on=("faust:App.agent",),
    ),
    Patch(
        "adapters.faust.agent_base",
        Kind.WRITTEN,
        "faust.transport.conductor:Conductor",
        "beacon",
        "As app.agent() does, puts the agent under the conductor in the tree of services.",
    ),
    Patch(
        "adapters.faust.agents.stream",
        Kind.REGISTERED,
        "faust:Stream",
        "register",
        "Our stream passes for a faust.Stream, for bodies whose annotations are checked as they "
        "run.",
        relies_on=("faust.types.streams:StreamT",),
    ),
    Patch(
        "adapters.faust.agents.stream_service",
        Kind.OVERRIDDEN,
        "mode:Service",
        "start crash label mundane_level",
        "Gives our stream a faust.Stream's log, sleep() and the like. Its crash ends the worker.",
    ),
    Patch(
        "adapters.faust.agents.stream_service",
        Kind.WRITTEN,
        "mode:Service",
        "_started",
        "That service is made on first use, in a body that has begun, so it starts out running.",
    ),
    Patch(
        "adapters.faust.decoding",
        Kind.OVERRIDDEN,
        "faust.types.tuples:ConsumerMessage",
        "on_final_ack",
        "An ack must not reach the consumer: an @ext.agent's loop decides when a record is done.",
    ),
    Patch(
        "adapters.faust.decoding",
        Kind.WRITTEN,
        "faust.types.tuples:ConsumerMessage",
        "acked generation_id refcount time_in tracked",
        "Leaves an @ext.agent's message as Faust's conductor, stream and monitor would have.",
    ),
    Patch(
        "adapters.faust.observers",
        Kind.WRITTEN,
        "faust.types.tuples:ConsumerMessage",
        "acked time_out time_total",
        "Sensors expect these on a message that is done.",
    ),
    Patch(
        "adapters.faust.shared_messages",
        Kind.WRITTEN,
        "faust.types.tuples:ConsumerMessage",
        "span time_in",
        "Each agent gets its own message, while sensors expect to find what they left on the "
        "first.",
    ),
    Patch(
        "adapters.faust.plain_agents.reader",
        Kind.OVERRIDDEN,
        "faust.types.tuples:ConsumerMessage",
        "ack acked tracked",
        "Setting acked is the one step that Faust's Python and Cython acks share, so it is how we "
        "hear of an ack. tracked keeps sensors from hearing of a shared record twice.",
    ),
    Patch(
        "adapters.faust.plain_agents.acks",
        Kind.OVERRIDDEN,
        "faust:Sensor",
        "on_stream_event_in on_stream_event_out",
        "Follows which stream holds which record.",
    ),
    Patch(
        "adapters.faust.plain_agents.crashes",
        Kind.REPLACED,
        "faust:Agent",
        "_execute_actor",
        "Faust acks the record of an agent that raises. This sees how the agent ended before that "
        "ack can count.",
    ),
    Patch(
        "adapters.faust.plain_agents.output",
        Kind.REPLACED,
        "faust:Agent",
        "_delegate_to_sinks _reply",
        "Faust would serialize a yielded Keyed whole, and gives a topic sink no key.",
    ),
    Patch(
        "adapters.faust.plain_agents.crashes",
        Kind.REPLACED,
        "faust.agents.manager:AgentManager",
        "on_key_set",
        "Watches agents that are made while the app runs, too.",
    ),
    Patch(
        "adapters.faust.plain_agents.crashes",
        Kind.WRITTEN,
        "faust:Agent",
        "_actor_by_partition",
        "Faust goes on naming an isolated partition's first actor, so a later one would never "
        "stop.",
    ),
    Patch(
        "adapters.faust.plain_agents.crashes",
        Kind.WRITTEN,
        "mode.utils.times:Bucket",
        "raises",
        "mode's supervisor gives up at two restarts in 10 ms, which one drain can cause.",
    ),
    Patch(
        "adapters.faust.plain_agents.crashes",
        Kind.ADDED,
        "faust.agents.actor:Actor",
        "",
        "Tells a cancellation by our drain from one that is a fault.",
    ),
    Patch(
        "adapters.faust.plain_agents.crashes",
        Kind.REPLACED,
        "faust:Agent",
        "_stop_supervisor",
        "A stop must also end a body that has only just been restarted.",
        relies_on=("faust:Agent.on_stop",),
    ),
    Patch(
        "adapters.faust.plain_agents.crashes",
        Kind.REPLACED,
        "faust:Topic",
        "on_stop_iteration",
        "It makes each crash of an isolated partition's actor a rebalance, after which the record "
        "may come again.",
    ),
    Patch(
        "adapters.faust.plain_agents.crashes",
        Kind.REPLACED,
        "faust.agents.actor:Actor",
        "on_isolated_partition_revoked",
        "The channel is dropped here instead.",
    ),
    Patch(
        "adapters.faust.plain_agents.crashes",
        Kind.WRITTEN,
        "faust:App",
        "topics",
        "That takes it out of the conductor, as Faust's on_stop_iteration would have.",
    ),
    Patch(
        "adapters.faust.plain_agents.stream",
        Kind.REPLACED,
        "faust:App",
        "stream",
        "Every stream of the app is to have our take().",
    ),
    Patch(
        "adapters.faust.plain_agents.stream",
        Kind.CLASS_SWAPPED,
        "faust:Stream",
        "__class__",
        "The Stream setting may name the user's class, and may be set after install().",
    ),
    Patch(
        "adapters.faust.plain_agents.stream",
        Kind.OVERRIDDEN,
        "faust:Stream",
        "take take_events take_with_timestamp noack_take noack group_by through __aiter__ "
        "add_processor maybe_start on_stop",
        "When a body leaves Faust's take(), records are dropped, or acked before they have run. "
        "One that starts again after group_by() is given the wrong stream.",
    ),
    Patch(
        "adapters.faust.plain_agents.foreign_take",
        Kind.WRITTEN,
        "faust:Stream",
        "_processors enable_acks",
        "These hold the task of Faust's own take() until the restart. We know that take() by its "
        "add_to_buffer.",
        relies_on=("faust:Stream.take",),
    ),
    Patch(
        "adapters.faust.plain_agents.stream",
        Kind.WRITTEN,
        "faust:Stream",
        "_passive enable_acks",
        "As Faust's take() does: a task reads the stream, and acks wait for the batch.",
    ),
    Patch(
        "adapters.faust.plain_agents.stream",
        Kind.WRITTEN,
        "faust:Stream",
        "current_event _processors",
        "Faust leaves a record unacked when a processor raises for it, and keeps the processors "
        "of a body that has crashed.",
        relies_on=("faust:Stream._c_aiter", "faust:Stream._py_aiter"),
    ),
    Patch(
        "adapters.faust.agent_base",
        Kind.OVERRIDDEN,
        "faust:Agent",
        "ask_nowait",
        "Under exactly-once, a body that waited for a reply would wait for ever.",
    ),
)
