"""The rule that the guard and the recorder share: no job inside a transaction that writes."""
