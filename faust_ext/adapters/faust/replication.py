"""How many replicas the topics get that the app makes for itself."""

from faust_ext.adapters.aiokafka.topics import (
    default_to_cluster_replication as default_to_cluster_replication,
)
