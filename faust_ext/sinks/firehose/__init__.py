"""The sink for Amazon Data Firehose."""
