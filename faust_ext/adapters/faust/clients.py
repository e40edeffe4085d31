"""Kafka clients apart from the app's consumer and producer, made from the app's settings."""

from faust_ext.adapters.aiokafka.group import connection_options as connection_options
from faust_ext.adapters.aiokafka.group import leave_by_new_connection as leave_by_new_connection
