"""The job table: one mechanism that is both a queue and an outbox."""
