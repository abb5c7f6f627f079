"""Ordered, exactly-once delivery of messages between actors, with no I/O."""
