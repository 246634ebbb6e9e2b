"""Probes for where work starts: a request arrives, or a task hands work to a thread."""
