"""Follows each function's writes, commits and enqueues, in order and through its calls."""
