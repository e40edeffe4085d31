"""Kafka's protocol, through aiokafka: connections, group, fetching and writing."""
