"""Patches of a Faust app's start, stop, settings and sensors."""

from faust_ext.adapters.patches.patch import Kind, Patch

PATCHES = (
    Patch(
        "adapters.faust.transport",
        Kind.REPLACED,
        "faust:App",
        "_new_transport",
        "No setting names the consumer's class, so the app makes our transport, which makes it.",
    ),
    Patch(
        "adapters.faust.transport",
        Kind.REPLACED,
        "faust:App",
        "on_stop",
        "The drain and the last commit must come first, while the producer and consumer still "
        "work.",
    ),
    Patch(
        "adapters.faust.app_stop",
        Kind.REPLACED,
        "faust:App",
        "stop restart on_first_start",
        "Called from an agent, Faust's stop waits for itself and leaves the worker running. Ours "
        "runs in its own task, and must know a restart's stop from a real one.",
    ),
    Patch(
        "adapters.faust.app_stop",
        Kind.REPLACED,
        "faust.web.base:Web",
        "start",
        "Marks the web server's tasks, so that a view which stops the app does not wait for a "
        "stop that is waiting for the view.",
    ),
    Patch(
        "adapters.faust.services",
        Kind.REPLACED,
        "faust:App",
        "crash _crash",
        "Faust passes a crash on to every service, the consumer thread included, and then hangs "
        "in the last commit. We surrender instead.",
    ),
    Patch(
        "adapters.faust.services",
        Kind.WRITTEN,
        "faust:App",
        "consumer_generation_id",
        "Streams pass over messages of another generation, so after a fatal fault this stops "
        "plain agents from taking more.",
    ),
    Patch(
        "adapters.faust.service_gate",
        Kind.REPLACED,
        "faust:App",
        "on_started_init_extra_services on_init_extra_service",
        "Faust starts each @app.service after records have begun to flow. We hold them until then.",
    ),
    Patch(
        "adapters.faust.service_gate",
        Kind.REPLACED,
        "faust.agents.replies:ReplyConsumer",
        "add",
        "A service that asks an agent as it starts would wait for ever, so its request lets "
        "records run.",
    ),
    Patch(
        "adapters.faust.replies",
        Kind.REPLACED,
        "faust.agents.replies:ReplyConsumer",
        "add _drain_replies",
        "A reply to an ask that was cancelled, or is answered already, would end the worker.",
    ),
    Patch(
        "adapters.faust.replies",
        Kind.WRITTEN,
        "faust.agents.replies:ReplyConsumer",
        "_waiting",
        "Faust never removes an ask's entry.",
    ),
    Patch(
        "adapters.faust.conf",
        Kind.REPLACED,
        "faust:App",
        "Settings",
        "A subclass that has the ext_ settings, since Faust drops keywords that it does not know.",
    ),
    Patch(
        "adapters.faust.conf",
        Kind.CLASS_SWAPPED,
        "faust:Settings",
        "__class__",
        "Declaring a topic before install() has already made the settings, with Faust's class.",
    ),
    Patch(
        "adapters.faust.conf",
        Kind.OVERRIDDEN,
        "faust:Settings",
        "on_init __post_init__ __setattr__",
        "Refuses a misspelt ext_ setting, and any configuration under which commits would be "
        "unsafe.",
    ),
    Patch(
        "adapters.faust.conf",
        Kind.WRITTEN,
        "faust:Settings",
        "_accessed",
        "Our check reads settings, which would make Faust warn when the user assigns them later.",
    ),
    Patch(
        "adapters.faust.conf",
        Kind.OVERRIDDEN,
        "faust.types.settings.params:Param",
        "prepare_set prepare_init_default",
        "An ext_ setting is converted and checked by our own rules.",
    ),
    Patch(
        "adapters.faust.repointing",
        Kind.WRITTEN,
        "faust:App",
        "loop _producer _consumer _producer_transport",
        "In tests and under ext dev, the app must let go of an earlier event loop or broker "
        "address.",
    ),
    Patch(
        "adapters.faust.repointing",
        Kind.WRITTEN,
        "faust:Settings",
        "_broker_credentials _ssl_context",
        "The embedded broker takes no credentials, and assigning None would not clear them.",
        relies_on=(
            "faust.types.settings.params:Param.on_set",
            "faust.types.settings.params:Param.on_get",
            "faust:Settings.broker_credentials",
            "faust:Settings.ssl_context",
        ),
    ),
    Patch(
        "adapters.faust.repointing",
        Kind.WRITTEN,
        "faust.transport.drivers.aiokafka:Transport",
        "url",
        "Defining an agent has made the transport, with the address of the real broker.",
    ),
    Patch(
        "adapters.faust.repointing",
        Kind.REPLACED,
        "faust.transport.drivers.aiokafka:Transport",
        "_create_topic",
        "The embedded broker has no CreateTopics request.",
    ),
    Patch(
        "adapters.faust.repointing",
        Kind.REPLACED,
        "faust:App",
        "_new_producer",
        "Each new producer must learn how to create topics on the embedded broker.",
    ),
    Patch(
        "adapters.faust.spinner",
        Kind.WRITTEN,
        "faust:Worker",
        "spinner",
        "Under ext dev and run_app() the worker writes to a pipe, and the spinner would fill that "
        "with terminal codes.",
    ),
    Patch(
        "adapters.faust.observers",
        Kind.WRITTEN,
        "faust:Monitor",
        "events_active events_by_stream events_by_task events_runtime events_total "
        "messages_active messages_received_by_topic messages_received_total stream_inbound_time "
        "tp_read_offsets",
        "The stock monitor only counts, so it gets its counts in bulk instead of four calls a "
        "record.",
    ),
    Patch(
        "adapters.faust.output.send_sensors",
        Kind.WRITTEN,
        "faust:Monitor",
        "messages_sent messages_sent_by_topic send_latency",
        "The same for records that we write to Kafka without a topic's send().",
    ),
    Patch(
        "app.extension",
        Kind.ADDED,
        "faust:App",
        "",
        "The commands are given only the app, and find its Extension there.",
    ),
    Patch(
        "cli.commands",
        Kind.REGISTERED,
        "faust.cli.base",
        "cli",
        "cli.add_command() puts the ext group among Faust's commands, for the whole process.",
    ),
    Patch(
        "adapters.faust.transport",
        Kind.WRITTEN,
        "faust:App",
        "in_transaction",
        "Keeps Faust's own transactions, one for each partition, off.",
    ),
)
