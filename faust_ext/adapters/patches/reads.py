"""The private names of Faust, mode and aiokafka that we use without changing them."""

_DRIVER = "faust.transport.drivers.aiokafka"
_FETCHER = "aiokafka.consumer.fetcher"
_COORDINATOR = "aiokafka.consumer.group_coordinator:GroupCoordinator"

#: By class or module: methods and other names that it has itself, so start-up can check them.
CALLED = {
    "faust:App": (
        "_fetcher _load_settings _load_settings_from_source _prepare_compat_settings "
        "_reply_consumer"
    ),
    "faust:Agent": "_reply",
    "faust:Stream": "_iter_ll_forwards",
    "faust:Table": "_maybe_set_key_ttl _to_key",
    "faust:Topic": "_compile_decode",
    "faust:Worker": "_schedule_shutdown",
    "faust.agents.agent": "_current_agent",
    "faust.app.base:BootStrategy": "_should_enable_web",
    "faust.assignor.partition_assignor:PartitionAssignor": "_compress _decompress",
    "faust.serializers.codecs:json": "_loads",
    "faust.stores.rocksdb:Store": (
        "_db_for_partition _decode_key _decode_value _encode_key _encode_value "
        "_get_bucket_for_key _iteritems _visible_items _visible_keys"
    ),
    "faust.streams": "_current_event",
    "faust.tables.recovery:Recovery": "_restart_recovery _slurp_changelogs",
    "faust.transport.conductor:Conductor": "_subscriber",
    f"{_DRIVER}:AIOKafkaConsumerThread": "_ensure_consumer",
    f"{_DRIVER}:Consumer": "_is_changelog_tp",
    f"{_DRIVER}:Producer": "_settings_auth _settings_default",
    f"{_DRIVER}:Transport": "_topic_config",
    "mode:Service": "_crash",
    "aiokafka:AIOKafkaClient": "_md_synchronizer _on_connection_closed",
    "aiokafka.cluster:ClusterMetadata": "_generate_bootstrap_brokers",
    f"{_FETCHER}:Fetcher": "_notify _set_error",
    f"{_FETCHER}:FetchResult": "_update_position",
    f"{_FETCHER}:PartitionRecords": "_consumer_record",
    "aiokafka.record.default_records": "_DefaultRecordBatchPy",
}

#: By class: fields of its instances.
FIELDS = {
    "faust:App": (
        "_conf _config_source _default_options _extra_services _transport _web_server_service"
    ),
    "faust:Agent": "_sinks",
    "faust:Settings": "_env_prefix",
    "faust:Stream": "_active_agens _finalized _next _passive _prev",
    "faust:Table": "_on_window_close _sensor_on_set _verified_source_topics_for_partitions",
    "faust:Worker": "_signal_stop_future _starting_fut",
    "faust.stores.rocksdb:Store": "_dbs",
    "faust.tables.manager:TableManager": "_changelogs",
    "faust.tables.recovery:Recovery": "_generation_id",
    "faust.transport.conductor:Conductor": "_tp_index",
    f"{_DRIVER}:AIOKafkaConsumerThread": "_consumer _thread",
    f"{_DRIVER}:Consumer": "_active_partitions _thread",
    f"{_DRIVER}:Producer": "_producer",
    "mode:Service": "_futures",
    "mode:SupervisorStrategy": "_bucket",
    "aiokafka:AIOKafkaClient": (
        "_bootstrap_servers _client_id _connections_max_idle_ms _request_timeout_ms "
        "_sasl_kerberos_domain_name _sasl_kerberos_service_name _sasl_mechanism "
        "_sasl_oauth_token_provider _sasl_plain_password _sasl_plain_username "
        "_security_protocol _ssl_context _topics"
    ),
    "aiokafka:AIOKafkaConsumer": "_client _coordinator _fetcher",
    "aiokafka.admin:AIOKafkaAdminClient": "_client",
    "aiokafka.cluster:ClusterMetadata": "_brokers",
    "aiokafka.conn:AIOKafkaConnection": "_reader _requests _writer",
    f"{_FETCHER}:Fetcher": "_closed _in_flight _subscriptions",
    "aiokafka.protocol.fetch:FetchRequest": (
        "_isolation_level _max_bytes _max_wait_ms _min_bytes _rack_id"
    ),
    f"{_FETCHER}:PartitionRecords": "_aborted_transactions _check_crcs _tp",
    _COORDINATOR: (
        "_client _coordination_task _group_instance_id _group_subscription "
        "_rebalance_timeout_ms _session_timeout_ms _subscription"
    ),
    "aiokafka.producer.message_accumulator:MessageAccumulator": "_compression_type",
}
