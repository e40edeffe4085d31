"""faust_ext beside its baselines on Apache Kafka. README.md gives the method."""
