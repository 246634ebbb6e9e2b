"""The rule that no job is published inside a transaction that writes."""
