"""Patches of Faust's consumer, producer and conductor."""

from faust_ext.adapters.patches.patch import Kind, Patch

PATCHES = (
    Patch(
        "adapters.faust.transport",
        Kind.OVERRIDDEN,
        "faust.transport.drivers.aiokafka:Transport",
        "create_consumer create_producer create_conductor",
        "Makes ours in place of Faust's.",
    ),
    Patch(
        "adapters.faust.transport",
        Kind.OVERRIDDEN,
        "faust.transport.conductor:Conductor",
        "add _update_indices on_partitions_assigned",
        "Subscribes to the topics of @ext.agents, which have no channel here, and to a late topic "
        "at once. Keeps a crashed isolated partition's channel, and reads the reply topic once.",
    ),
    Patch(
        "adapters.faust.transport",
        Kind.WRITTEN,
        "faust.transport.conductor:Conductor",
        "_topics",
        "Those overrides add and remove channels without Faust's delayed resubscription.",
    ),
    Patch(
        "adapters.faust.consumer",
        Kind.OVERRIDDEN,
        "faust.transport.drivers.aiokafka:Consumer",
        "_commit_handler commit force_commit",
        "Faust commits past a record that is still running, and takes a failed commit for made. "
        "Our committer takes its place.",
    ),
    Patch(
        "adapters.faust.consumer",
        Kind.OVERRIDDEN,
        "faust.transport.drivers.aiokafka:Consumer",
        "_drain_messages on_buffer_full verify_all_partitions_active",
        "Our fetch loop takes the place of Faust's and has its own buffer limits, at which Faust "
        "would report a paused partition as broken.",
    ),
    Patch(
        "adapters.faust.consumer",
        Kind.OVERRIDDEN,
        "faust.transport.drivers.aiokafka:Consumer",
        "on_partitions_revoked on_partitions_assigned wait_empty perform_seek resume_flow "
        "stop_flow pause_partitions resume_partitions seek",
        "Faust waits for running records without a limit and resumes from a bare offset. We drain "
        "within a limit, and resume from a checkpoint.",
    ),
    Patch(
        "adapters.faust.consumer",
        Kind.OVERRIDDEN,
        "faust.transport.drivers.aiokafka:Consumer",
        "_new_consumer_thread subscribe on_stop",
        "Patches the aiokafka consumer before it joins the group, and ends our watch on it.",
    ),
    Patch(
        "adapters.faust.consumer",
        Kind.OVERRIDDEN,
        "faust.transport.drivers.aiokafka:Consumer",
        "highwaters earliest_offsets",
        "Table recovery would die of an error in these, so they ask until Kafka answers.",
    ),
    Patch(
        "adapters.faust.consumer",
        Kind.WRITTEN,
        "faust.transport.drivers.aiokafka:Consumer",
        "_acked _acked_index",
        "Faust's streams add every ack to these, and only Faust's commit would empty them.",
    ),
    Patch(
        "adapters.faust.consumer",
        Kind.OVERRIDDEN,
        "faust.transport.drivers.aiokafka:AIOKafkaConsumerThread",
        "_create_consumer on_start",
        "Gives the aiokafka consumer our client, and shows the wait for Kafka in health.",
    ),
    Patch(
        "adapters.faust.consumer",
        Kind.WRITTEN,
        "aiokafka.consumer.group_coordinator:GroupCoordinator",
        "_assignors",
        "With table_standby_replicas=0 and no table, Faust would not offer its own assignor.",
    ),
    Patch(
        "adapters.faust.channel_queues",
        Kind.REPLACED,
        "mode.utils.queues:FlowControlEvent",
        "suspend clear",
        "Both lead to plain agents' queues being emptied, so those records must be handed out "
        "again. Neither may happen while partitions run on through a rebalance.",
    ),
    Patch(
        "adapters.faust.channel_queues",
        Kind.REPLACED,
        "mode.utils.queues:FlowControlQueue",
        "_get",
        "A stream passes over an item of an earlier generation, although its sender ran on.",
    ),
    Patch(
        "adapters.faust.channel_queues",
        Kind.WRITTEN,
        "faust.types.tuples:Message",
        "generation_id",
        "Such an item is given the present generation.",
    ),
    Patch(
        "adapters.faust.consumer",
        Kind.WRITTEN,
        "mode.utils.queues:FlowControlEvent",
        "_queues",
        "Faust empties these queues when recovery ends. The changelog's is taken out, or standbys "
        "would lose what they have fetched.",
    ),
    Patch(
        "adapters.faust.relay",
        Kind.WRITTEN,
        "faust:Channel",
        "queue",
        "At a rebalance, records that no stream has started are taken out of it.",
    ),
    Patch(
        "adapters.faust.producer",
        Kind.OVERRIDDEN,
        "faust.transport.drivers.aiokafka:Producer",
        "_new_producer send send_soon flush key_partition",
        "All output goes through our one writer, and a record stays unfinished until Kafka has "
        "what was sent for it.",
    ),
    Patch(
        "adapters.faust.producer",
        Kind.OVERRIDDEN,
        "faust.transport.drivers.aiokafka:Producer",
        "on_start on_stop create_topic",
        "Waits out Kafka's absence at the start but not at the stop, and lets the cluster choose "
        "the replication factor of our topics.",
    ),
    Patch(
        "adapters.faust.producer",
        Kind.REPLACED,
        "faust.transport.producer:ProducerBuffer",
        "_send_pending",
        "The buffer's task sends for everyone, so each message must be tied to its record again.",
    ),
    Patch(
        "adapters.faust.producer",
        Kind.WRITTEN,
        "faust.transport.producer:ProducerBuffer",
        "pending",
        "Our send_soon() queues its messages there itself.",
    ),
    Patch(
        "adapters.faust.producer",
        Kind.REPLACED,
        "faust:App",
        "_producer_flush",
        "Faust flushes without a time limit, at a rebalance too.",
    ),
    Patch(
        "adapters.aiokafka.topics",
        Kind.WRITTEN,
        "faust:Topic",
        "replicas",
        "Faust's default of one replica would beat the cluster's own default.",
    ),
    Patch(
        "adapters.faust.assignor",
        Kind.REPLACED,
        "faust.assignor.partition_assignor:PartitionAssignor",
        "metadata assign on_assignment _global_table_standby_assignments",
        "Members say what they hold, and the leader leaves that with them for one more generation. "
        "Faust's also fails at every join once a member claims partitions that no longer exist.",
        relies_on=("faust.assignor.partition_assignor:PartitionAssignor._perform_assignment",),
    ),
    Patch(
        "adapters.faust.assignment_round",
        Kind.WRITTEN,
        "faust.assignor.client_assignment:ClientAssignment",
        "actives standbys",
        "Faust overlooks the global tables that only other members have.",
    ),
)
